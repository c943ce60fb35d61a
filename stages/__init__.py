"""The pipeline's stages. Each reads the params, calls pdml and writes its outputs."""

import time

STARTED = time.time()
"""When this stage began: before it imported any code that someone might go on to edit."""
