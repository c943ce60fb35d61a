"""The pipeline's stages. Each makes one call to pdml, with the paths that dvc.yaml gives it."""

import os

from pdml.core.console import tune_gc

# On Linux, torch then takes huge pages for large tensors, which speeds up a CPU by a tenth or more.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
tune_gc()
