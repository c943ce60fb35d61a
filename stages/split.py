"""Check every image, and assign it to training, validation or test."""

from pdml.data.benchmarks import BENCHMARKS
from pdml.data.manifest import read_table, write_table
from pdml.data.split import make_manifest
from pdml.files import write_json
from stages import paths
from stages.harness import stage

with stage("split") as run:
    dataset = run.params.dataset
    listing = read_table(paths.LISTING)
    if "split" in listing:
        print("The data has a split of its own, so dataset.test_share has no effect.")
    manifest, audit = make_manifest(
        listing,
        **dataset.model_dump(exclude={"name", "path"}),
        keep_duplicates=dataset.name in BENCHMARKS,
    )
    write_table(manifest, paths.MANIFEST)
    write_json(paths.AUDIT, audit)
    for name, counts in audit["splits"].items():
        print(f"{name}: {counts['images']:,} images in {counts['classes']:,} classes")
    for note in audit["notes"]:
        print(note)
