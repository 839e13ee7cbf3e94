"""The report's pictures, as data URLs."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from PIL import Image

from dogs_cats.base import tables
from dogs_cats.base.text import number_text, printable
from dogs_cats.evaluation import intervals
from dogs_cats.evaluation.selective import Curve
from dogs_cats.tasks import metrics, restored_scores, thresholds
from dogs_cats.tasks.charts import Roc, Scatter
from dogs_cats.tasks.scores import figure

_BLUE, _ORANGE, _GREY = "#2563eb", "#ea580c", "#94a3b8"
_TILE = 224
_MOST_POINTS = 1000
MOST_CLASSES_DRAWN = 20
_CLASSES_OF_A_PART, _LONGEST_NAME = 14, 28
_STYLE = {
    "svg.fonttype": "none",  # text stays text, which an editor can change and any script can use
    "svg.hashsalt": "chart",  # the same chart is the same file
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # a class may be called $5-$10
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Plot:
    """A chart as an SVG file that stands alone, and its points as a CSV file."""

    svg: str
    csv: str


@contextmanager
def _own_style() -> Iterator[None]:
    """Whatever style the user's notebook has. The viewer's fonts draw the letters that ours lack."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _short(name: str) -> str:
    """A class's name for a chart. The CSV file has it whole."""
    name, half = " ".join(printable(name).split()), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def _url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _axes(x_label: str, y_label: str, height: float = 3.0, width: float = 4.4) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e2e8f0", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def _plot(axes: Axes, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> Plot:
    picture, table = io.BytesIO(), io.StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="svg", metadata={"Date": None}, bbox_inches="tight")
    tables.write(table, [heading, *(["" if v is None else v for v in row] for row in rows)])
    text = table.getvalue().encode("utf-8", "backslashreplace")
    return Plot(_url("image/svg+xml", picture.getvalue()), _url("text/csv;charset=utf-8", text))


@_own_style()
def learning_curves(lines: Sequence[dict[str, Any]], trains: Sequence[str], key: str) -> list[Plot]:
    """The loss and the figure `key` by step, from `metrics.jsonl`. `trains` is what each phase trains."""
    steps = [line for line in lines if "loss" in line]
    steps = steps[:: 1 + len(steps) // _MOST_POINTS]
    evaluations = [line for line in lines if "validation" in line]
    if not steps:
        return []
    loss, accuracy = _axes("step", "loss"), _axes("step", f"validation {figure(key).name}")
    at = [line["step"] for line in evaluations]
    loss.plot(
        [s["step"] for s in steps],
        [max(s["loss"], 1e-6) for s in steps],
        color=_BLUE,
        label="training",
    )
    loss.plot(
        at,
        [e["validation"]["log_loss"] for e in evaluations],
        "o-",
        color=_ORANGE,
        label="validation",
    )
    loss.set_yscale("log")
    loss.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    loss.yaxis.set_major_formatter(lambda value, _: number_text(value))
    loss.minorticks_off()
    loss.legend()
    values = [restored_scores(e["validation"]).figures()[key] for e in evaluations]
    accuracy.plot(at, values, "o-", color=_ORANGE)
    accuracy.yaxis.set_major_formatter(lambda value, _: figure(key).text(value))
    ends = {line["phase"]: line["step"] for line in lines}
    starts: dict[int, list[str]] = {}
    for phase in sorted(ends):
        starts.setdefault(ends.get(phase - 1, 0), []).append(f"{phase + 1}: {trains[phase]}")
    for axes in (loss, accuracy):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for step, names in starts.items():
            axes.axvline(step, color=_GREY, linestyle=":")
            place = axes.get_xaxis_transform()
            axes.text(
                step, 1.02, "phase " + ", ".join(names), transform=place, size=8, color="#475569"
            )
    losses = [
        *(("training", s["step"], s["loss"]) for s in steps),
        *(("validation", e["step"], e["validation"]["log_loss"]) for e in evaluations),
    ]
    return [
        _plot(loss, ("split", "step", "loss"), losses),
        _plot(accuracy, ("step", f"validation_{key}"), zip(at, values, strict=True)),
    ]


@_own_style()
def reliability(
    confidence: np.ndarray, right: np.ndarray, class_count: int, groups: np.ndarray | None = None
) -> Plot:
    """`groups` has the group of each answer, if they are not all independent."""
    groups = np.arange(len(right)) if groups is None else groups
    axes = _axes("confidence, %", "share that was right, %")
    least = 1 / class_count
    edges = np.unique([*np.linspace(least, 0.9, 5), 0.99])
    bins = np.digitize(confidence, edges[1:])
    axes.plot([100 * least, 100], [100 * least, 100], color=_GREY, linestyle="--")
    rows = []
    for number in np.unique(bins):
        inside = bins == number
        low, high = intervals.of_share(right[inside], np.zeros(inside.sum()), groups[inside])
        x = 100 * confidence[inside].mean()
        axes.plot([x, x], [100 * low, 100 * high], color=_BLUE, alpha=0.35)
        axes.plot(x, 100 * right[inside].mean(), "o", color=_BLUE)
        rows.append((float(x) / 100, float(right[inside].mean()), low, high, inside.sum()))
    return _plot(axes, ("confidence", "share_right", "low", "high", "answers"), rows)


@_own_style()
def precision_by_share(curve: Curve) -> Plot:
    axes = _axes("share answered, %", "share of answers that are right, %")
    shares, right = 100 * curve.answered / curve.answered[-1], 100 * curve.right / curve.answered
    axes.plot(shares, right, color=_GREY, label="held out")
    promises = curve.promises()
    promised = 100 * np.array(list(promises))
    axes.plot(
        100 * np.array(list(promises.values())), promised, ".-", color=_BLUE, label="promised"
    )
    span = 100 - min([right[-1], *promised[-5:]]) + 1
    axes.set(xlim=(0, 102), ylim=(max(0, 100 - 1.5 * span), 100 + span / 20))
    axes.legend()
    rows = [
        *(("held-out", x / 100, y / 100) for x, y in zip(shares, right, strict=True)),
        *(("promised", share, precision) for precision, share in promises.items()),
    ]
    return _plot(axes, ("series", "share_answered", "share_right"), rows)


@_own_style()
def roc(chart: Roc) -> Plot:
    scores, has = chart.scores, chart.has
    axes = _axes("false alarms (100 - specificity), %", "sensitivity, %", 4.4)
    axes.set_title(f"{_short(chart.name)}: {has.sum():,} of {len(has):,} {chart.counted}", size=10)
    axes.plot([0, 100], [0, 100], color=_GREY, linestyle="--")
    heading = ("class", "point", "threshold", "sensitivity", "specificity")
    heading_of_ends = ("specificity_low", "specificity_high")
    if has.all() or not has.any():
        return _plot(axes, heading + heading_of_ends, [])
    alarms, found = thresholds.roc(scores, has)
    auc = metrics.placements(scores, has)[0].mean()
    axes.plot(100 * alarms, 100 * found, color=_BLUE, label=f"AUC {auc:.3f}")
    rows: list[Sequence[object]] = []
    for mark, shape, colour in zip(chart.marks, "os", (_ORANGE, "#0f172a"), strict=False):
        (low, high), y = mark.specificity_ends, 100 * mark.sensitivity
        axes.plot([100 * (1 - high), 100 * (1 - low)], [y, y], "|-", color=colour, linewidth=0.8)
        label = f"{mark.name}: specificity {mark.specificity:.1%}"
        x = 100 * (1 - mark.specificity)
        axes.plot(x, y, shape, color=colour, fillstyle="none", label=label)
        rows.append((chart.name, mark.name, None, mark.sensitivity, mark.specificity, low, high))
    axes.legend(loc="lower right", fontsize=8, frameon=True, edgecolor="none", framealpha=0.9)
    # With every digit, since a rounded threshold would put its own image on the wrong side.
    cuts = [None, *map(repr, np.unique(scores)[::-1].tolist())]
    curve = zip(cuts, found, 1 - alarms, strict=True)
    rows += [(chart.name, "curve", *point, None, None) for point in curve]
    return _plot(axes, heading + heading_of_ends, rows)


@_own_style()
def scatter(chart: Scatter) -> Plot:
    labels, answers, order = chart.labels, chart.answers, chart.answers.argsort()
    axes, step = _axes("predicted", "label", 4.0), 1 + len(labels) // _MOST_POINTS
    axes.plot(answers[::step], labels[::step], ".", color=_BLUE, alpha=0.4)
    along = np.append(order[::step], order[-1])
    for line, style in ((answers, "-"), (chart.low, "--"), (chart.high, "--")):
        axes.plot(answers[along], line[along], color=_GREY, linestyle=style)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(lambda value, _: number_text(value, np.ptp(labels) or None))
    return _plot(axes, ("predicted", "label"), zip(answers, labels, strict=True))


def confused_pairs(counts: np.ndarray) -> list[tuple[int, int]]:
    """(label, answer) of each kind of mistake, the commonest first."""
    pairs = ((a, b) for a, b in np.argwhere(counts).tolist() if a != b)
    return sorted(pairs, key=lambda pair: -counts[pair])


@_own_style()
def confusion(classes: Sequence[str], counts: np.ndarray, counted: str = "images") -> Plot:
    """Shaded by the share of each true class.

    Of many classes it draws the most confused, and the CSV file has every count but the zeros.
    """
    names = columns = list(map(_short, classes))
    drawn, listed = counts, np.argwhere(counts >= 0)
    if len(classes) > MOST_CLASSES_DRAWN:
        confused = [number for pair in confused_pairs(counts) for number in pair]
        kept = sorted(list(dict.fromkeys([*confused, *range(len(classes))]))[:_CLASSES_OF_A_PART])
        part, names = counts[np.ix_(kept, kept)], [names[number] for number in kept]
        drawn = np.column_stack([part, counts[kept].sum(axis=1) - part.sum(axis=1)])
        columns, listed = [*names, "(any other)"], np.argwhere(counts)
    shares = drawn / np.maximum(drawn.sum(axis=1, keepdims=True), 1)
    inches = max(2.4, len(columns) * (0.17 + 0.08 * len(f"{drawn.max():,}")))
    axes = _axes("predicted class", "true class", inches, inches)
    axes.set_position((0, 0, 1, 1))  # the names lie outside, and the file grows to hold them
    across, down = np.arange(len(columns)), np.arange(len(names))
    axes.pcolormesh(across, down, shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(across, columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(down, names)
    axes.invert_yaxis()
    axes.grid(False)
    for (a, b), count in np.ndenumerate(drawn):
        colour = "white" if shares[a, b] > 0.6 else "black" if count else _GREY
        axes.text(b, a, f"{count:,}", color=colour, ha="center", va="center", size=9)
    rows = ((classes[a], classes[b], counts[a, b]) for a, b in listed)
    return _plot(axes, ("label", "predicted", counted), rows)


def _jpeg(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "jpeg", quality=82)
    return _url("image/jpeg", buffer.getvalue())


def photo(encoded: bytes) -> str:
    image = Image.open(io.BytesIO(encoded))
    image.thumbnail((_TILE, _TILE))
    return _jpeg(image)


def heat_map(picture: Image.Image) -> str:
    tile = picture.copy()
    tile.thumbnail((_TILE, _TILE))
    return _jpeg(tile)
