"""A module and a function for each stage. The scripts in `stages/` give them their paths."""

import time

STARTED = time.time()
"""When the stage began: before it imported any code that someone might go on to edit."""
