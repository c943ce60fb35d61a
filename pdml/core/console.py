"""Logging and error messages, for the commands and the stages."""

import atexit
import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pdml.core.errors import PdmlError


def tune_gc() -> None:
    """Run the garbage collector less often: it is slow to scan torch's modules, also at exit."""
    gc.set_threshold(700, 10, 500)
    atexit.register(gc.freeze)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show pdml's log. If the user can fix an error, exit with its message and no traceback."""
    log = logging.getLogger("pdml")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    # pdml has its own limit on an image's pixels, which is above the one that Pillow warns of.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit", module="PIL")
    try:
        yield
    except (PdmlError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        log.handlers, log.propagate = before
