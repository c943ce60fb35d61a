"""Progress bars, which show on a terminal and stay out of a redirected log."""

from functools import partial

from tqdm import tqdm

progress = partial(tqdm, leave=False, delay=2, disable=None)
"""`tqdm`, for work that takes more than two seconds."""
