"""Draws the report's figures as SVG."""

import io

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from oneshot_dist.commands.evaluate.measures import CLASSIFIERS, precision_curve

_MOST_POINTS = 2000


def precision_chart(title: str, faces: pa.Table, member: np.ndarray, photos: int, by_recall: bool) -> str:
    """Plots every classifier's precision against coverage or recall, for the faces in the mask `member`."""
    figure = Figure(figsize=(4.6, 3.6), layout="constrained")
    axes, lowest, reach = figure.subplots(), 0.9, 1.0
    for classifier in CLASSIFIERS.values():
        answered, right = precision_curve(*(column[member] for column in classifier.answers(faces)))
        shown = np.unique(np.linspace(0, len(answered) - 1, _MOST_POINTS).astype(int))
        precisions = (right / answered)[shown]
        axes.plot(
            (right if by_recall else answered)[shown] / photos, precisions, label=classifier.title, lw=1.3
        )
        reach = min(reach, right[right >= 0.99 * answered].max(initial=0) / photos)
        lowest = lowest if by_recall else min(lowest, precisions[-1])
    axes.axhline(0.99, color="grey", linestyle=":", lw=1)
    axes.set(title=title, xlabel="Recall" if by_recall else "Coverage", ylabel="Precision")
    axes.set(xlim=(max(0, reach - 0.15), 1.005), ylim=(lowest, 1.004))  # the part where the curves differ
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(loc="lower left", fontsize="small")
    return _svg(figure)


def norms_chart(norms: np.ndarray, low_shot: np.ndarray) -> str:
    """Plots the norm of every class's weights, as figure 5 of the one-shot paper does."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    for title, rows in (("Base", np.flatnonzero(~low_shot)), ("Low-shot", np.flatnonzero(low_shot))):
        if len(rows):
            shown = rows[:: -(-len(rows) // _MOST_POINTS)]
            axes.plot(shown, norms[shown], ".", markersize=3, label=f"{title}, mean {norms[rows].mean():.3f}")
    axes.set(xlabel="Class", ylabel="Weight norm", ylim=(0, 1.15 * norms.max()))
    axes.legend(loc="lower left", markerscale=3)
    return _svg(figure)


def _svg(figure: Figure) -> str:
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
