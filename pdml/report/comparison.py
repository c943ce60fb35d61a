"""Experiments side by side."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from pdml.report.sheet import fit
from pdml.report.style import literal, restrain, titled


def comparison_figure(scores: pd.DataFrame, by: str | None = None) -> Figure:
    """The first metric against the setting `by`, with a series for each value of the others."""
    metric, by = scores.columns[0][0], by or scores.index.names[0]
    figure = titled(7.5, 4.8, f"{metric} against {by}", "Mean ± standard deviation over seeds.")
    axes = restrain(figure.add_axes((0.11, 0.15, 0.85, 0.63)), by, metric)
    table, others = (
        scores[metric].reset_index(),
        [name for name in scores.index.names if name != by],
    )
    numeric = pd.api.types.is_any_real_numeric_dtype(table[by])
    if not numeric:
        table[by], names = pd.factorize(table[by].astype(str))
        axes.set_xticks(
            range(len(names)), [fit(name, 6 / len(names)) for name in names], **literal(8)
        )
        axes.set_xlim(-0.5, len(names) - 0.5)
    for values, rows in table.groupby(others, dropna=False) if others else [((), table)]:
        label = ", ".join(f"{name} {value}" for name, value in zip(others, values, strict=True))
        line = "o-" if numeric else "o"
        axes.errorbar(rows[by], rows["mean"], rows["std"], fmt=line, capsize=3, label=label)
    if numeric and 0 < 20 * table[by].min() < table[by].max():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    if others:
        for text in axes.legend(framealpha=0.9).texts:
            text.set(**literal(8))
    return figure
