"""The paths of the stages' files. dvc.yaml says which stage writes each."""

import os
from pathlib import Path

from pdml.pipeline.stage import Workspace

PROJECT = Path(os.environ.get("DVC_ROOT", "."))
WORKSPACE = Workspace(
    project=PROJECT,
    cache=PROJECT / ".cache",
    custom=Path("custom"),
    root=Path("data/root.json"),  # DVC does not track it, so moving the images reruns nothing
    code=Path("data/code"),
    weights=Path("data/weights.json"),
)

LISTING = Path("data/listing.csv")
MANIFEST = Path("data/manifest.csv")
CHECKPOINT = Path("data/checkpoint")
HELD_OUT_MODEL = Path("data/held_out_model")
MODEL = Path("data/model")
EMBEDDINGS = Path("data/embeddings/test.safetensors")
UNTRAINED = Path("data/embeddings/untrained.safetensors")
SUSPECTS = Path("data/embeddings/suspects.csv")
QUERIES = Path("data/queries.csv")
EXPLANATIONS = Path("data/explanations.pt")

REPORTS = Path("reports")
AUDIT = REPORTS / "audit.json"
HISTORY = REPORTS / "history.csv"
VALIDATION = REPORTS / "validation.json"
SUMMARY = REPORTS / "summary.json"
METRICS = REPORTS / "metrics.json"
EVALUATION = REPORTS / "evaluation.json"
CLASSES = REPORTS / "classes.csv"
WRONG_LABELS = REPORTS / "wrong_labels.csv"
ATTRIBUTION = REPORTS / "attribution.json"
FIGURES = REPORTS / "figures"
PAGE = REPORTS / "index.html"
