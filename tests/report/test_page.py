from dataclasses import replace
from html.parser import HTMLParser

import pytest

from pdml.report.figures import write_figures
from pdml.report.page import write_page


class Page(HTMLParser):
    def __init__(self, results, folder, figures=None):
        super().__init__()
        self.tags, self.text = [], ""
        write_page(results, figures or {}, folder / "index.html")
        self.feed((folder / "index.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return Page(results, folder, write_figures(results, folder / "figures"))


def test_the_page_holds_every_figure_and_refers_to_nothing_outside(page):
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert sum(image.get("class") == "figure" for image in images) == 11
    assert all(image["src"].startswith("data:image/") for image in images)
    others = {name for tag, attributes in page.tags if tag != "img" for name in attributes}
    assert others <= {"lang", "charset", "name", "content", "http-equiv", "class", "open"}
    assert "url(" not in page.text and "@import" not in page.text


def test_labels_file_names_notes_and_params_stay_text(page):
    assert "script" not in {tag for tag, _ in page.tags}
    for text in ["<script>alert(1)</script>", "<img src=x> $_4$.png", '"</div><script>"']:
        assert text in page.text


def test_the_worst_class_comes_first_with_no_apostrophe(page):
    assert "Most often mistaken for =WWW" in page.text


def test_headlines_and_ablations(page, results):
    assert "66.7% Untrained backbone: 25.0% 95% interval 30.1% to 90.2%" in page.text
    assert "Level 1 alone 12.3%" in page.text
    assert "0.10 (-0.10 to 0.30: not established)" in page.text
    for text in page.text, results.summary():
        assert "synthetic" in text and "not held out" not in text.lower()


def test_the_page_does_not_flatter(page, results, tmp_path):
    for words in ["1 gallery image a class 75.0%", "from one visit", "rest on only 2 mistakes"]:
        assert words in page.text
    assert "Labelled: <script>alert(1)</script>" in page.text
    for text in page.text, results.summary():
        assert "it spots mistakes" not in text and "validation set was small" in text
    counts = results.audit["splits"]["test"] | {"images": 500, "classes": 50}
    many = replace(
        results,
        facts=results.facts | {"queries": 900, "mistakes": 80},
        audit=results.audit | {"splits": {"validation": counts, "test": counts}},
        history=results.history.assign(**{"recall@1": 0.99}),
    )
    text = Page(many, tmp_path).text
    assert "it spots mistakes" in text and "validation set was easy: 5 of its 500" in text


def test_null_metrics_are_left_out_with_a_reason(bare, tmp_path):
    text = Page(bare, tmp_path).text
    for reason in ["No confidence was fitted", "AUROCs are left out", "NMI is switched off"]:
        assert reason in text
    assert "every top match was right" in text
    for shown in text, bare.summary():
        assert "not held out" in shown and "synthetic" not in shown.lower()
        assert not {"None", "nan", "nan%", "undefined"} & set(shown.split())


def test_a_run_with_no_right_match_and_no_example(bare, tmp_path):
    lost = replace(bare, queries=bare.queries.assign(right=False), triplets=[])
    figures = write_figures(lost, tmp_path)
    assert "attribution" not in figures
    assert "No top match was right" in Page(lost, tmp_path, figures).text
