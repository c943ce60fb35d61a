"""What `pdml calibrate` stores in a gallery's folder."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError
from pdml.core.files import read_json, write_json

FORMAT = 1
FILE = "calibration.json"
_DRIFT = 0.1  # the share of a gallery's images or labels that may change


@dataclass(frozen=True)
class Calibration:
    posterior: Posterior
    precision: float
    """What its threshold was asked to reach."""
    images: dict[str, int]
    """How many each label had at the time."""

    @classmethod
    def load(cls, folder: Path) -> "Calibration | None":
        if not (folder / FILE).exists():
            return None
        try:
            stored = read_json(folder / FILE)
            if (version := stored.pop("format")) == FORMAT:
                return TypeAdapter(cls).validate_python(stored)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise PdmlError(f"{folder / FILE} is damaged: delete it and calibrate again") from error
        raise PdmlError(f"{folder / FILE} has format version {version}: upgrade pdml")

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, {"format": FORMAT, **asdict(self)})

    def fits(self, labels: Iterable[str]) -> bool:
        """Whether a gallery with these labels is still much as it was."""
        then, now = Counter(self.images), Counter(labels)
        moved = ((then - now) + (now - then)).total() / then.total()
        return max(moved, len(then.keys() ^ now.keys()) / len(then)) <= _DRIFT
