import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.report.charts import risk_coverage_figure
from pdml.report.figures import figures
from pdml.report.matches import Row, Tile, matches_figure
from pdml.report.overlays import FEATURE, overlays
from pdml.report.places import places_figure
from pdml.report.sheet import fit
from pdml.report.style import save_figure

ALWAYS = {"training", "recall", "retrieval", "certainty", "risk_coverage", "faithfulness"}
ALWAYS |= {"nodes", "reliability", "attribution"}


@pytest.fixture(scope="module")
def drawn(results):
    return dict(figures(results))


def texts(figure):
    return [text for text in [*figure.texts, *figure.axes[0].texts] if text.get_text()]


def words(figure):
    return [text.get_text() for text in texts(figure)]


def test_a_full_run_gets_every_figure_and_each_says_synthetic(drawn):
    assert set(drawn) == ALWAYS | {"anisotropy", "attribution_mistake_1", "graph"}
    assert all("synthetic" in words(figure)[0] for figure in drawn.values())


def test_a_bare_run_has_no_graph_and_no_anisotropy(bare):
    drawn = dict(figures(bare))
    assert set(drawn) == ALWAYS
    assert all(words(figure)[0].endswith("(not held out)") for figure in drawn.values())
    labels = drawn["recall"].axes[0].get_legend_handles_labels()[1]
    assert labels == ["Untrained backbone", "Epoch 0"]
    for name in ["training", "risk_coverage", "attribution"]:
        drawn[name].draw_without_rendering()


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "name", ["retrieval", "certainty", "attribution_mistake_1", "graph", "nodes"]
)
def test_awkward_labels_are_drawn_as_written_and_overlap_nothing(drawn, name):
    figure = drawn[name]
    assert any(r"$\oops_{$ 5" in text for text in words(figure))
    renderer = FigureCanvasAgg(figure).get_renderer()
    places = [text.get_window_extent(renderer) for text in texts(figure)]
    assert all(figure.bbox.contains(*corner) for place in places for corner in place.corners())
    assert not any(a.overlaps(b) for a, b in combinations(places, 2))


def test_a_charts_text_fits_even_with_both_caveats(results):
    both = replace(results, metrics=results.metrics | {"held_out": 0}, triplets=[])
    for name, figure in figures(both):
        renderer = FigureCanvasAgg(figure).get_renderer()
        assert all(t.get_window_extent(renderer).x1 < figure.bbox.x1 for t in figure.texts), name


def test_missing_neighbours_are_left_out_and_wrong_ones_say_so(drawn):
    shown = words(drawn["retrieval"])
    assert not any("inf" in text for text in shown)
    assert (shown.count("✓"), shown.count("✗ wrong")) == (4, 3)
    assert len(drawn["retrieval"].axes[0].images) == 4 + 7


def test_the_graph_shows_each_node_and_edge(drawn):
    shown = words(drawn["graph"])
    assert [shown.count(f"Level {level}, node 7") for level in (3, 2, 1)] == [1, 2, 4]
    assert shown.count("weight 30.0%") == 6


def test_risk_is_the_share_of_mistakes_among_the_surest(results):
    line = risk_coverage_figure(results.queries).axes[0].lines[-1]
    assert line.get_label() == "Confidence"
    np.testing.assert_allclose(line.get_ydata(), [0, 0, 0, 1 / 4, 1 / 5, 2 / 6])


def test_maps_keep_their_sign_and_share_a_scale():
    maps = torch.tensor([1, 0.1, -1, 0])[:, None, None].expand(4, 2, 2)
    painted = overlays(torch.ones(4, 3, 2, 2), maps, FEATURE)
    strong, weak, opposite, none = (np.array(image.getpixel((0, 0))) for image in painted)
    assert none.tolist() == [255] * 3
    np.testing.assert_allclose(none - weak, (none - strong) / 10, atol=1.5)
    assert (strong.argmax(), opposite.argmin()) == (1, 1)


@pytest.mark.filterwarnings("error")
def test_an_image_explained_against_itself_with_a_cjk_name(bare, tmp_path):
    pair = bare.triplets[0].explanation
    same = replace(pair, distance=0.0, differences=pair.differences * 0, maps=pair.maps * 0)
    figure = places_figure(same, ("麻雀.jpg", "C:\\a_b\\$x\udcff\0$.jpg"), "AB")
    save_figure(figure, tmp_path / "pair.png")
    assert "Where they differ most" not in words(figure)


def test_the_photographs_keep_their_proportions_beside_their_close_ups(drawn):
    extents = [image.get_extent() for image in drawn["attribution"].axes[0].images]
    shapes = [(right - left) / (bottom - top) for left, right, bottom, top in extents]
    assert shapes == pytest.approx([2, 2 / 3] + [1] * 10)
    assert "Where they differ most" in words(drawn["attribution"])


@pytest.mark.parametrize("lines", [1, 2])
def test_labels_break_only_between_words(lines):
    label = "Black_throated_Blue_Warbler Mercedes-Benz Convertible 2012"
    whole = set(re.split("[ _-]", label))
    for inches in np.linspace(1.3, 4, 20):
        assert set(re.split("[ _\n…-]+", fit(label, inches, lines))) <= whole


def test_long_names_keep_both_ends():
    lines = fit("start/" + "x" * 500 + "/017.jpg", 1.35).splitlines()
    assert len(lines) == 2
    assert lines[0].startswith("start/") and lines[1].endswith("/017.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_the_extension_chooses_the_format(tmp_path, name, start):
    sliver = Tile(Image.new("L", (2000, 1)), "雀 $x$")
    save_figure(matches_figure([Row(sliver, [])]), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("name", ["figure.txt", "figure"])
def test_an_unknown_extension_is_refused(tmp_path, name):
    with pytest.raises(PdmlError, match=r"\.png"):
        save_figure(matches_figure([]), tmp_path / name)
    assert not list(tmp_path.iterdir())
