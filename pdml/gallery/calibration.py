"""What `pdml calibrate` stores in a gallery."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace

import pandas as pd
from pydantic import TypeAdapter

from pdml.confidence.posterior import Posterior
from pdml.gallery.store import Store

_DRIFT = 0.1  # the share of a gallery's images or labels that may change without a warning
_SAMPLE = 1000  # images whose labels are remembered


@dataclass(frozen=True)
class Calibration:
    posterior: Posterior
    precision: float | None = None
    """The precision that its threshold promises, if one was asked for."""
    images: dict[str, int] = field(default_factory=dict)
    """How many images each label had when the probabilities were fitted. Empty if they were not."""
    sample: list[tuple[int, str]] = field(default_factory=list)
    """The content hash and label of the images with the lowest hashes. Format 2 has none."""

    @classmethod
    def of(
        cls, posterior: Posterior, precision: float | None, table: pd.DataFrame
    ) -> "Calibration":
        """For a posterior that has just been fitted on the gallery with this table."""
        sample = _pairs(table.sort_values("content")[:_SAMPLE])
        return cls(posterior, precision, dict(Counter(table["label"])), sample)

    @classmethod
    def stored_in(cls, store: Store) -> "Calibration | None":
        if not (stored := store.fact("calibration")):
            return None
        calibration = TypeAdapter(cls).validate_python(stored)
        return replace(calibration, posterior=Posterior.from_json(stored["posterior"]))

    def save(self, store: Store) -> None:
        store.set_fact("calibration", asdict(self))

    def warnings(self, table: pd.DataFrame) -> list[str]:
        """What is amiss, for a gallery whose images now have these `label`s and `content`s."""
        if self.posterior.threshold > 1:
            return [
                "This gallery was calibrated for a precision that it could not reach, so every "
                'answer is "no match". Run `pdml calibrate` again to get answers back.'
            ]
        if not self.images or self._change(table) <= _DRIFT:
            return []
        lost = "its probabilities may be off"
        if self.precision:
            lost = f"a precision of {self.precision:g} is no longer assured"
        return [
            f"The gallery has changed since it was calibrated, so {lost}. "
            "Run `pdml calibrate` again."
        ]

    def _change(self, table: pd.DataFrame) -> float:
        """The share of the labels, or of the images, that have come, gone or been relabelled."""
        then: Counter = Counter(self.images)
        now: Counter = Counter(table["label"].tolist())
        labels = len(then.keys() ^ now.keys()) / len(then)
        if self.sample:
            if len(self.sample) < then.total():
                table = table[table["content"] <= self.sample[-1][0]]
            then, now = Counter(self.sample), Counter(_pairs(table))
        return max(labels, max((then - now).total(), (now - then).total()) / then.total())


def _pairs(table: pd.DataFrame) -> list[tuple[int, str]]:
    return list(zip(table["content"].tolist(), table["label"], strict=True))
