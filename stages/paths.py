"""Where the stages keep things. dvc.yaml says which stage writes each."""

import os
from pathlib import Path

SOURCE = Path("data/source")
LISTING = Path("data/listing.csv")
MANIFEST = Path("data/manifest.csv")
CHECKPOINT = Path("data/checkpoint")
MODEL = Path("data/model")
EMBEDDINGS = Path("data/embeddings/test.safetensors")
UNTRAINED = Path("data/embeddings/untrained.safetensors")
QUERIES = Path("data/queries.csv")
EXPLANATIONS = Path("data/explanations.pt")

REPORTS = Path("reports")
AUDIT = REPORTS / "audit.json"
HISTORY = REPORTS / "history.csv"
VALIDATION = REPORTS / "validation.json"
METRICS = REPORTS / "metrics.json"
EVALUATION = REPORTS / "evaluation.json"
CLASSES = REPORTS / "classes.csv"
ATTRIBUTION = REPORTS / "attribution.json"
FIGURES = REPORTS / "figures"
PAGE = REPORTS / "index.html"

LINKS = Path("data/links")
"""Stable names for inputs whose place dvc.yaml cannot know, so that DVC can watch them."""

CACHE = Path(os.environ.get("DVC_ROOT", ".")) / ".cache"
"""Outlives a run, and is shared with the experiments that DVC runs in temporary copies."""
