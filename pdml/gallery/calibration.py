"""What `pdml calibrate` stores in a gallery."""

import logging
from collections import Counter
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from pdml.confidence.posterior import Posterior
from pdml.gallery.store import Store

log = logging.getLogger(__name__)

_DRIFT = 0.1  # the share of a gallery's images or labels that may change


@dataclass(frozen=True)
class Calibration:
    posterior: Posterior
    precision: float
    """What its threshold was asked to reach."""
    images: dict[str, int]
    """How many each label had at the time."""

    @classmethod
    def stored_in(cls, store: Store) -> "Calibration | None":
        stored = store.fact("calibration")
        return stored and TypeAdapter(cls).validate_python(stored)

    def save(self, store: Store) -> None:
        store.set_fact("calibration", asdict(self))

    def warn_if_outgrown(self, images: dict[str, int]) -> None:
        """Say so, unless a gallery with so many images of each label is much as it was."""
        then, now = Counter(self.images), Counter(images)
        moved = ((then - now) + (now - then)).total() / then.total()
        if max(moved, len(then.keys() ^ now.keys()) / len(then)) > _DRIFT:
            log.warning(
                "The gallery has changed since it was calibrated, so a precision of %g is no "
                "longer assured. Run `pdml calibrate` again.",
                self.precision,
            )
