"""Check every image, and assign it to training, validation or test."""

from pdml.core.files import write_json
from pdml.images.manifest import read_table, write_table
from pdml.sources.benchmarks import BENCHMARKS
from pdml.splitting.split import make_manifest
from stages import paths
from stages.harness import stage

with stage("split") as run:
    dataset = run.params.dataset
    run.images(paths.LISTING)  # which must not change meanwhile
    listing = read_table(paths.LISTING)
    if "split" in listing:
        print("The data has a split of its own, so dataset.test_share has no effect.")
    manifest, audit = make_manifest(
        listing,
        **dataset.model_dump(exclude={"name", "path"}),
        keep_duplicates=dataset.name in BENCHMARKS,
        root=run.root(),
    )
    write_table(manifest, paths.MANIFEST)
    write_json(paths.AUDIT, audit)
    for name, counts in audit["splits"].items():
        print(f"{name}: {counts['images']:,} images in {counts['classes']:,} classes")
    for note in audit["notes"]:
        print(note)
