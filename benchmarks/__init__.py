"""Speed and memory, each beside a peer in the same run, and a trial of κ."""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in the stages, and for the peers too
