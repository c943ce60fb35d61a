"""The errors that users are meant to see."""

import errno
import os
from importlib.util import find_spec


class PdmlError(ValueError):
    """An error that the user can fix. The command line prints it without a traceback."""


class DownloadError(PdmlError):
    """Pretrained weights could not be fetched."""


def is_full_disk(error: Exception) -> bool:
    """Check the error's text, because libraries in other languages drop the error number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


def require_extra(module: str, extra: str, purpose: str) -> None:
    if not find_spec(module):
        raise PdmlError(
            f'{purpose} needs the {extra} extra: run `pip install ".[{extra}]"` in pdml\'s source'
        )
