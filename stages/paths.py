"""Where the stages keep things. dvc.yaml says which stage writes each."""

import os
from pathlib import Path

ROOT = Path("data/root.json")
"""Where the listing's paths start. DVC does not know of it, so moving the images reruns nothing."""
CODE = Path("data/code")
WEIGHTS = Path("data/weights.json")
LISTING = Path("data/listing.csv")
MANIFEST = Path("data/manifest.csv")
CHECKPOINT = Path("data/checkpoint")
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
METRICS = REPORTS / "metrics.json"
EVALUATION = REPORTS / "evaluation.json"
CLASSES = REPORTS / "classes.csv"
WRONG_LABELS = REPORTS / "wrong_labels.csv"
ATTRIBUTION = REPORTS / "attribution.json"
FIGURES = REPORTS / "figures"
PAGE = REPORTS / "index.html"

PROJECT = Path(os.environ.get("DVC_ROOT", "."))
"""Where the params' relative paths start, also when DVC runs an experiment in a temporary copy."""
CACHE = PROJECT / ".cache"
"""Outlives a run, and is shared with those experiments."""
