import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from pdml.report.figures import write_figures
from pdml.report.page import summary, write_page

CHROMIUM = shutil.which("chromium")
UP, DOWN, FLAT = (
    {"mean": mean, "low": mean - 0.02, "high": mean + 0.02} for mean in (0.05, -0.05, 0.01)
)


class Page(HTMLParser):
    def __init__(self, results, folder, figures=None):
        super().__init__()
        self.tags, self.text, self.path = [], "", folder / "index.html"
        write_page(results, figures or {}, self.path)
        self.source = self.path.read_text(encoding="utf-8")
        self.feed(re.sub("<wbr>|<style>.*</style>", "", self.source, flags=re.S))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return Page(results, folder, write_figures(results, folder / "figures"))


def with_gains(results, recall, map_at_r, **metrics):
    facts = results.facts | {"gain": {"recall@1": recall, "map@r": map_at_r}}
    return replace(results, facts=facts, metrics=results.metrics | metrics)


def told(results):
    return " ".join(summary(results).split())


def test_the_page_holds_every_figure_and_refers_to_nothing_outside(page):
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert sum(image.get("class") == "figure" for image in images) == 8
    assert page.source.count('<div class="explanation">') == 2
    ids = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    for _, attributes in page.tags:
        address = attributes.get("src") or attributes.get("href")
        assert not address or address in ids or address.startswith("data:image/")
    assert "url(" not in page.source and "@import" not in page.source


def test_labels_file_names_notes_and_params_stay_text(page):
    assert "script" not in {tag for tag, _ in page.tags}
    for text in ["<script>alert(1)</script>", "<img src=x> $_4$.png", "base: </div><script>"]:
        assert text in page.text


def test_the_page_opens_with_the_project_the_date_and_the_verdict(page):
    opening = page.text[:600]
    for words in ["shelf (synthetic data)", "2031-05-04", "Training helped."]:
        assert words in opening
    assert "went from 25.0% to 66.7%: +41.7 points, beyond noise" in opening
    assert "Untrained backbone 25.0% Trained 66.7% 95% interval 30.1% to 90.2%" in page.text
    assert "Change: +41.7 points 95% interval +20.0 to +60.0" in page.text


@pytest.mark.parametrize(
    ("recall", "map_at_r", "verdict"),
    [
        (UP, DOWN, "Training raised Recall@1 but lowered MAP@R."),
        (DOWN, UP, "Training raised MAP@R but lowered Recall@1."),
        (DOWN, DOWN, "Training made retrieval worse."),
        (FLAT, UP, "Training raised MAP@R, and made no clear difference to Recall@1."),
        (DOWN, FLAT, "Training lowered Recall@1, and made no clear difference to MAP@R."),
        (FLAT, FLAT, "Training made no clear difference."),
    ],
)
def test_the_verdict_weighs_both_scores_against_noise(results, recall, map_at_r, verdict):
    text = told(with_gains(results, recall, map_at_r))
    assert verdict in text and "too easy" not in text
    assert text.count("within noise") == [recall, map_at_r].count(FLAT)


def test_photographs_that_are_too_easy_say_so_and_what_to_collect(results, tmp_path):
    high = {"recall@1": 0.99, "untrained_recall@1": 0.98}
    easy = with_gains(results, FLAT, FLAT, **high)
    for text in told(easy), Page(easy, tmp_path).text:
        assert "These photographs cannot tell" in text and "on another day, in other light" in text
    assert "too easy" in told(with_gains(results, FLAT, UP, **high))
    assert "too easy" not in told(with_gains(results, UP, UP, **high))


def test_a_kept_epoch_0_is_never_called_trained(results, tmp_path):
    start = replace(results, history=results.history.assign(kept=[1, 0]))
    for text in told(start), Page(start, tmp_path).text:
        assert "Training did not help: validation kept epoch 0" in text and "Trained" not in text


@pytest.mark.parametrize(
    ("audit", "words"),
    [
        ({}, "the very model that is in data/model"),
        ({"final_model": "all"}, "trained further on every class, the test classes too"),
        ({"final_model": "same"}, "the very model that is in data/model"),
    ],
)
def test_the_measured_model_is_told_from_the_shipped_one(results, tmp_path, audit, words):
    changed = replace(results, audit=results.audit | audit)
    assert words in told(changed) and words in Page(changed, tmp_path).text


def test_re_ranking_is_reported_only_where_the_model_has_it(page, results, tmp_path):
    assert "re-ranking" not in page.text.lower()
    metrics = results.metrics | {"global_recall@1": 0.5}
    for weight, words in {0.4: "50.0% before re-ranking, and 66.7% after", 0: "is off"}.items():
        changed = replace(results, metrics=metrics, facts=results.facts | {"patch_weight": weight})
        assert words in Page(changed, tmp_path).text


def test_each_problem_leads_to_its_files_and_no_path_is_absolute(page, results):
    worst = page.text.partition("Worst classes")[2].partition("Confident mistakes")[0]
    assert worst.startswith(" =WWW") and worst.count("queries wrong") == 1
    assert "2 of 2 queries wrong" in worst and "$ 5 (2)" in worst
    assert "$_4$.png" in worst and "$_5$.png found <img src=x> $_0$.png" in worst
    for words in ["a/broken-19.jpg: not an image.", "3 more are in", "a/2.jpg = b/<script>.jpg"]:
        assert words in page.text
    assert "$_0$.png, box 2 3 12 18 Looks like" in page.text
    assert str(results.root.parent) not in page.text


def test_the_table_of_mistakes_names_both_files(results):
    table = results.mistake_table()
    assert table["path"].tolist() == results.test["path"][[4, 5]].tolist()
    assert table["found_path"].tolist() == [results.test["path"][0]] * 2
    assert table["confidence"].tolist() == [0.7, 0.1]


def test_a_confident_mistake_has_a_confidence_of_half_or_more(page, results, tmp_path):
    assert "Confidence 70.0%" in page.text and "Confidence 10.0%" not in page.text
    unsure = replace(results, queries=results.queries.assign(confidence=0.04))
    assert "There are none: the highest was 4.0%" in Page(unsure, tmp_path).text


@pytest.mark.parametrize(
    "term", ["Recall@1", "MAP@R", "query", "gallery", "distance", "epoch", "AUROC", "κ", "node"]
)
def test_a_term_is_explained_where_it_first_appears(page, term):
    body = re.sub(r'"data:[^"]*"', "", page.source.partition("</style>")[2])
    assert body.index(term) == body.index(f"<dfn>{term}</dfn>") + len("<dfn>")


def test_the_page_does_not_flatter(page, results):
    for words in ["always answered “no match”", "from one visit", "rest on only 2 mistakes"]:
        assert words in page.text
    assert "Level 1 alone The simplest features. 12.3%" in page.text
    assert "0.10 (-0.10 to 0.30: within noise)" in page.text
    for text in page.text, told(results):
        assert "synthetic" in text and "validation set was small" in text
    assert "AUROC" not in told(results) and '"no match" scores 75.0%' in told(results)
    counts = results.audit["splits"]["test"] | {"images": 500, "classes": 50}
    many = replace(
        results,
        facts=results.facts | {"queries": 900, "mistakes": 80},
        audit=results.audit | {"splits": {"validation": counts, "test": counts}},
    )
    assert "AUROC 75.0%" in told(many) and "calibrate" not in told(many)
    easy = replace(many, history=results.history.assign(**{"recall@1": 0.99}))
    assert "validation set was easy: 5 of its 500" in told(easy)


def test_null_metrics_are_left_out_with_a_reason(bare, tmp_path):
    text = Page(bare, tmp_path).text
    for reason in ["no validation set", "AUROCs are left out", "NMI is switched off"]:
        assert reason in text
    assert "every top match was right" in text
    for shown in text, told(bare):
        assert "not held out" in shown and "cannot tell whether training helped" in shown
        assert not {"None", "nan", "nan%", "undefined", "synthetic"} & set(shown.split())


def test_a_run_with_no_right_match_no_example_and_no_suspect(bare, tmp_path):
    nobody = pd.DataFrame(columns=["path", "label", "likely_path", "likely_label"])
    lost = replace(bare, queries=bare.queries.assign(right=False), triplets=[], suspects=nobody)
    figures = write_figures(lost, tmp_path)
    assert "attribution" not in figures
    assert "No top match was right" in Page(lost, tmp_path, figures).text


BROKEN_WORDS = """() => {
  const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); )
    for (const word of text.data.matchAll(/\\b[a-z]{2,14}\\b/gi)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  return broken;
}"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_page_fits_a_phone_and_prints_every_figure(page):
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        tab.goto(page.path.as_uri())
        for width in 1200, 390:
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            assert tab.evaluate(BROKEN_WORDS) == []
        tab.get_by_role("link", name="Mistakes").click()
        assert abs(tab.locator("#mistakes").bounding_box()["y"]) < 2

        tab.emulate_media(media="print")
        assert all(each.is_visible() for each in tab.locator("img, .explanation").all())
        widths = tab.locator("img.figure").evaluate_all("all => all.map(i => i.naturalWidth)")
        printed = [int(width) for width in re.findall(rb"/Width (\d+)", tab.pdf())]
    assert len(widths) == 8
    assert all(printed.count(width) >= widths.count(width) for width in widths)
