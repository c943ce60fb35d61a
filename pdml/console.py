"""How the commands and the stages speak to the user."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pdml.core.errors import PdmlError


def spare_the_collector() -> None:
    """Keep Python from searching torch's modules for garbage as it starts and as it ends."""
    gc.set_threshold(700, 10, 500)
    atexit.register(gc.freeze)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show pdml's log, and end on an error that the user can put right without a traceback."""
    log = logging.getLogger("pdml")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        yield
    except (PdmlError, OSError) as error:
        # A loader process wraps its error in a traceback, which ends with the message.
        sys.exit(f"error: {str(error).rpartition('PdmlError: ')[2].strip()}")
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker"):
            raise
        sys.exit("error: an image loader died, probably for lack of memory: lower hardware.workers")
    except KeyboardInterrupt:
        sys.exit(130)
