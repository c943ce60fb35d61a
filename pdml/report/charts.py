"""Charts of training, retrieval, confidence and faithfulness."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pdml.evaluation.statistics import calibration_error, reliability_bins, with_strangers
from pdml.report import style
from pdml.report.style import BLUE, GREY, MUTED, ORANGE, legend, literal, restrain

CONTROLS = {
    "map": "The explanation",
    "random": "Random regions",
    "centre": "The centre",
    "gradient": "Gradient × activation",
    "attention": "Raw attention",
}


def training_figure(history: pd.DataFrame) -> Figure:
    """The loss and the validation scores by epoch, with the kept epoch marked."""
    validated, kept = "map@r" in history, history["epoch"][history["kept"].idxmax()]
    rule = "unless another is better beyond noise" if validated else "as there is no validation set"
    caption = f"Epoch {kept} is kept (dashed). The last one is kept, {rule}."
    caption += " Epoch 0 is before the first step."
    figure, panels = _chart("Training", caption, 2 if validated else 1)
    marker = "o" if len(history) <= 30 else ""
    loss = restrain(panels[0], "Epoch", "Training loss")
    loss.plot(history["epoch"], history["loss"], color=MUTED, marker=marker, ms=4)
    if history["loss"].isna().all():
        loss.text(0.6, 0.5, "Not trained", transform=loss.transAxes, **literal(9, MUTED))
        loss.set_yticks([])
    if validated:
        scores = restrain(panels[1], "Epoch", "Validation score")
        for name, label, color in [("recall@1", "Recall@1", BLUE), ("map@r", "MAP@R", ORANGE)]:
            scores.plot(history["epoch"], history[name], c=color, marker=marker, ms=4, label=label)
        scores.yaxis.set_major_formatter(PercentFormatter(1))
        legend(scores)
    last = max(1, history["epoch"].max())
    for axes in panels:
        axes.axvline(kept, color=GREY, linestyle="--", zorder=1)
        axes.set_xlim(-0.05 * last, 1.05 * last)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    return figure


def anisotropy_figure(history: pd.DataFrame) -> Figure:
    caption = "How much a proxy's log concentration varies between directions. 0 is round."
    figure, (axes,) = _chart("Anisotropy", caption)
    restrain(axes, "Epoch", "Standard deviation").plot("epoch", "anisotropy", ".-", data=history)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    return figure


def recall_figure(metrics: Mapping[str, Any], model_name: str) -> Figure:
    """Recall@K of the model beside the untrained backbone's."""
    ks = sorted(int(k) for name in metrics if (k := name.removeprefix("recall@")).isdigit())
    caption = "The share of test queries with an image of their class among the K nearest."
    figure, (axes,) = _chart("Recall@K", caption)
    sides = [(-0.2, "untrained_", "Untrained backbone", GREY), (0.2, "", model_name, BLUE)]
    for shift, prefix, label, color in sides:
        values = np.array([metrics.get(f"{prefix}recall@{k}") for k in ks], dtype=float)
        bars = axes.bar(np.arange(len(ks)) + shift, values, 0.38, color=color, label=label)
        axes.bar_label(bars, fmt="{:.1%}", padding=2, **literal(min(8.5, 40 / len(ks))))
    axes.set_xticks(range(len(ks)), map(str, ks))
    axes.set_ylim(0, 1.08)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(restrain(axes, "K", "Recall"))
    return figure


def risk_coverage_figure(queries: pd.DataFrame) -> Figure:
    """The error rate when only the most confident queries are answered, by each signal."""
    caption = "Wrong answers among the most confident ones. Lower is better."
    figure, (axes,) = _chart("Risk and coverage", caption)
    signals = [
        ("κ (image alone)", queries["kappa"], GREY, ":"),
        ("Top similarity", -queries["distance_1"], ORANGE, "--"),
        ("Confidence", queries["confidence"], BLUE, "-"),
    ]
    answered = np.arange(1, len(queries) + 1)
    for label, signal, color, dashes in signals:
        wrong = ~queries["right"].to_numpy()[np.argsort(-signal.to_numpy(), kind="stable")]
        risk = wrong.cumsum() / answered
        shown = answered >= len(queries) / 50  # the first few answers are mostly noise
        coverage = answered[shown] / len(queries)
        axes.plot(coverage, risk[shown], dashes, color=color, label=label, lw=2, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, max(0.01, axes.get_ylim()[1])))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    legend(restrain(axes, "Queries answered, most confident first", "Wrong top matches among them"))
    return figure


def reliability_figure(queries: pd.DataFrame, absent_share: float) -> Figure:
    """The share of right top matches against the confidence that was stated for them."""
    outcomes = with_strangers(queries, absent_share)
    bins, error = reliability_bins(*outcomes), calibration_error(*outcomes)
    caption = f"Below the line, the confidence is too high. Mean gap (ECE): {error:.1%}."
    figure, (axes,) = _chart("Calibration", caption)
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="Perfect")
    areas = 20 + 160 * bins["count"] / bins["count"].max()
    label = "Queries of similar confidence, and how many"
    axes.scatter(bins["confidence"], bins["right"], areas, BLUE, label=label, zorder=3)
    for x, y, count in bins[["confidence", "right", "count"]].itertuples(index=False):
        axes.text(x, y + 0.07, f"{count:,}", ha="center", **literal(8, MUTED))
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.04, 1.14), yticks=np.linspace(0, 1, 6))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    legend(restrain(axes, "Stated confidence", "Top matches that are right"))
    return figure


def faithfulness_figure(report: Mapping[str, Any]) -> Figure:
    """How far the distance moves when the explanation's regions are hidden, and each control's."""
    caption = "Hiding what an explanation marks should move the distance most."
    figure, panels = _chart("Faithfulness", caption, panels=2)
    for axes, left in zip(panels, (0.29, 0.65), strict=True):
        axes.set_position((left, 0.17, 0.31, 0.6))
    tests = {
        "places": "Rise without the\nmatching regions",
        "hiding": "Fall without the\ndifferences",
    }
    for axes, (test, name) in zip(panels, tests.items(), strict=True):
        effects = report[test]["effect"]
        colors = [BLUE if each == "map" else GREY for each in effects]
        axes.barh([CONTROLS[each] for each in effects], list(effects.values()), 0.6, color=colors)
        restrain(axes, name, "").grid(False)
        axes.axvline(0, color=GREY, lw=0.8)
        axes.invert_yaxis()
    panels[1].set_yticks([])
    return figure


def _chart(title: str, caption: str, panels: int = 1) -> tuple[Figure, list[Axes]]:
    """An empty chart, narrow enough to be read on a phone."""
    figure = style.titled(5.6, 4.2, title, textwrap.fill(caption, 78))
    margins = {"left": 0.145, "right": 0.96, "bottom": 0.135, "top": 0.72, "wspace": 0.55}
    return figure, list(figure.subplots(1, panels, squeeze=False, gridspec_kw=margins)[0])
