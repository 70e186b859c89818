"""Where the winner goes wrong on the holdout."""

import numpy as np

from prefect_hpo.core.text import shorten
from prefect_hpo.report.contents import Confusion, Residuals
from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, INK, ORANGE, Picture, Style

LEAST_ROWS_FOR_A_MEAN = 15


def confusion_matrix(errors: Confusion) -> Picture:
    counts, size = errors.counts, len(errors.labels)
    labels = [shorten(label, 18) for label in errors.labels]
    reach = 0.075 * max(map(len, labels))
    is_slanted = reach * size > 3.6 - reach
    foot = 0.5 + 0.55 * reach * is_slanted
    page = canvas.HALF[0], max(canvas.HALF[1], foot + 0.3 + 0.24 * size)
    axes = canvas.new_axes(page, left=0.5 + reach, bottom=foot)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white")
    for (actual, predicted), count in np.ndenumerate(counts):
        if count or size < 5:
            share = shares[actual, predicted]
            text = f"{count:,} ({share:.0%})" if size < 5 else f"{count:,}"
            style: Style = {"color": "white" if share > 0.6 else INK, "size": 9 if size < 8 else 7}
            axes.text(predicted, actual, text, ha="center", va="center", **style)
    slant: Style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    axes.set_xticks(range(size), labels, **slant)
    axes.set_yticks(range(size), labels)
    axes.set(xlabel="Predicted", ylabel="Actual", ylim=(size - 0.5, -0.5), frame_on=False)
    axes.grid(False)
    caption = f"{counts.sum():,} holdout rows, shaded by their share of the actual class."
    return canvas.to_picture(axes, "Confusion matrix", caption)


def calibration(errors: Confusion) -> Picture | None:
    if errors.calibration is None:
        return None
    axes = canvas.new_axes()
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfect")
    axes.plot(*errors.calibration.T, "o-", color=BLUE, label="winner")
    if errors.positive is None:
        axes.set(xlabel="Probability given to the likeliest class", ylabel="Share that were right")
    else:
        label = shorten(errors.positive, 20)
        axes.set(xlabel=f"Probability given to {label}", ylabel=f"Share that were {label}")
    caption = "Each point is a like number of holdout rows. Below the line, it claims too much."
    return canvas.to_picture(axes, "Calibration", caption)


def residual_map(errors: Residuals) -> Picture:
    counts, across, up = errors.counts, errors.predicted_edges, errors.residual_edges
    axes = canvas.new_axes()
    cells = np.ma.masked_equal(np.sqrt(counts.T), 0)
    axes.pcolormesh(across, up, cells, cmap="Blues", vmin=-0.1 * cells.max())
    axes.axhline(0, color=INK, linewidth=0.8)
    sizes = counts.sum(axis=1)
    enough = sizes >= LEAST_ROWS_FOR_A_MEAN
    means = counts[enough] @ (up[1:] + up[:-1]) / 2 / sizes[enough]
    if enough.sum() > 1:
        axes.plot(((across[1:] + across[:-1]) / 2)[enough], means, color=ORANGE, label="mean")
    axes.set(xlabel="Predicted", ylabel="Actual less predicted")
    axes.grid(False)
    for axis in (axes.xaxis, axes.yaxis):
        canvas.number_ticks(axis)
    caption = (
        f"{counts.sum():,.0f} holdout rows; darker cells hold more. A mean that leaves zero shows "
        "bias, and a fan shows errors that grow with the prediction."
    )
    return canvas.to_picture(axes, "Residuals", caption)


def residual_spread(errors: Residuals) -> Picture:
    axes = canvas.new_axes()
    axes.stairs(errors.counts.sum(axis=0), errors.residual_edges, fill=True, color=BLUE, alpha=0.8)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(xlabel="Actual less predicted", ylabel="Rows")
    canvas.number_ticks(axes.xaxis)
    caption = "The largest 1% of the errors count in the outermost bars."
    return canvas.to_picture(axes, "Spread of the errors", caption)
