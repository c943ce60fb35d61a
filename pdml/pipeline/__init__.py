"""A module and a function for each stage. The scripts in `stages/` give them their paths."""

import time

STARTED = time.time()
"""When the stage began. A dependency that is modified after this time fails the stage."""
