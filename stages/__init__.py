"""The pipeline's stages. Each reads the params, calls pdml and writes its outputs."""

import os
import time

from pdml.console import spare_the_collector

# On Linux, torch then takes huge pages for large tensors, which speeds up a CPU by a tenth or more.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
spare_the_collector()

STARTED = time.time()
"""When this stage began: before it imported any code that someone might go on to edit."""
