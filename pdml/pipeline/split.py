"""The `split` stage."""

from pathlib import Path

from pdml.core.files import write_json
from pdml.images.manifest import read_table, write_table
from pdml.pipeline.stage import Stage
from pdml.sources.benchmarks import BENCHMARKS
from pdml.splitting.split import make_manifest


def split(run: Stage, *, listing: Path, manifest: Path, audit: Path) -> None:
    """Check every image, and assign it to training, validation or test."""
    dataset = run.params.dataset
    run.images(listing)
    listed = read_table(listing)
    if "split" in listed:
        print("The data has a split of its own, so dataset.test_share has no effect.")
    table, findings = make_manifest(
        listed,
        **dataset.model_dump(exclude={"name", "path"}),
        keep_duplicates=dataset.name in BENCHMARKS,
        root=run.root(),
    )
    # A user's own test set and a benchmark's are never trained on, and toybirds is only a demo.
    is_drawn = dataset.name == "custom" and "split" not in listed
    findings["may_refit"] = is_drawn and not dataset.train_on_all
    write_table(table, manifest)
    write_json(audit, findings)
    for name, counts in findings["splits"].items():
        print(f"{name}: {counts['images']:,} images in {counts['classes']:,} classes")
    for note in findings["notes"]:
        print(note)
