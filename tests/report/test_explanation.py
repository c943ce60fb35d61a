"""An explanation as markup."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pdml.explain.explanation import Photograph
from pdml.explain.places import Clue, Part
from pdml.report.explanation import difference_masks, explanation_html

NAMES, ROLES = ["<script>alert(1)</script>", "雀", "c"], ["Query", "First", "Second"]


@pytest.fixture(scope="module")
def why(model, birds):
    return model.explain(*birds["path"].iloc[[0, 1, -1]])


def test_names_stay_text_and_nothing_is_fetched(why):
    for count in (2, 3):
        html = explanation_html(why, NAMES[:count], ROLES[:count])
        assert "&lt;script&gt;" in html and "雀" in html
        assert "<script" not in html and "style=" not in html
        assert set(re.findall('href="(data:|#|[^"]*)', html)) == {"data:", "#"}


def test_a_close_up_shows_its_region_and_faint_regions_are_left_out(why):
    wide = Photograph(torch.from_numpy(np.array(Image.new("RGB", (200, 100)))), (1, 1))
    parts = [Part((0.25, 0.5), (1, 0), 0.2), Part((0.5, 0.5), (0.5, 0.5), 0.004)]
    html = explanation_html(replace(why, photographs=[wide] * 2, parts=parts), "ab", "AB")
    assert "20% of the likeness" in html and "0% of the" not in html.replace("20%", "")
    whole, a, b = (np.array(box.split(), float) for box in re.findall('viewBox="(.*?)"', html))
    assert a[:2] + a[2:] / 2 == pytest.approx([150, 150], abs=0.2)
    assert (b[0] + b[2], b[1]) == pytest.approx((whole[2], 0), abs=0.2)  # moved inside


def test_clues_name_the_image_that_they_favour(why):
    clues = [Clue(*[(0.5, 0.5)] * 3, share) for share in (0.3, -0.1)]
    html = explanation_html(replace(why, clues=clues, distance=9.0), NAMES, ROLES)
    assert "“Second” is nearer than “First”" in html
    assert re.findall("favours “(.*)”: (.*)", html) == [("First", "30%"), ("Second", "10%")]


def test_only_a_clear_difference_is_marked(why):
    maps = torch.zeros(2, 60, 60)
    maps[0, 10:20, 40:50] = 1
    first, second = difference_masks(replace(why, maps=maps, likeness=0 * maps, distance=1.0))
    assert first[12:18, 42:48].all() and first.sum() <= 121 and not second.any()
