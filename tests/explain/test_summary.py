import numpy as np
import pytest
import torch

from pdml.confidence.reference import Reference
from pdml.explain.summary import summary

REFERENCE = Reference(list(np.linspace(0.2, 0.8, 100)), list(np.linspace(0.5, 1.1, 100)))
ONE_LEVEL = torch.ones(1, 4)


def test_the_summary_gives_a_verdict_and_then_the_numbers():
    assert summary(0.4, torch.tensor([[0.05], [0.3], [0.05]]), REFERENCE) == (
        "This looks like a match. The distance is 0.40, where a typical true match has 0.50 and "
        "the closest wrong one about 0.80. The middle level carries 75% of it."
    )
    assert "level" not in summary(0.4, ONE_LEVEL, REFERENCE)


@pytest.mark.parametrize(
    ("distance", "reference", "verdict"),
    [
        (0.0, REFERENCE, "These look like the same picture"),
        (0.5, REFERENCE, "This looks like a match"),  # as far as a typical true match
        (0.62, REFERENCE, "This may be a match"),
        (0.7, REFERENCE, "These are somewhat alike"),
        (0.9, REFERENCE, "This does not look like a match"),
        (0.3, None, "This looks like a match"),
        (1.9, None, "This does not look like a match"),
    ],
)
def test_the_verdict_follows_the_distance(distance, reference, verdict):
    assert summary(distance, ONE_LEVEL * distance / 4, reference).startswith(verdict)
