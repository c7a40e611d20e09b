"""Describes a matplotlib figure as data, so that a client can draw it in its own way."""

import math
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from matplotlib import dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Wedge

Chart = dict[str, Any]

# A plot with more points is sent as an image alone.
MAX_POINTS = 100_000
_UNIT = re.compile(r"\s\((.+?)\)|\[(.+?)\]")


def describe_figure(figure: Any) -> Chart | None:
    charts = [_describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def _describe_axes(axes: Any) -> Chart:
    chart = _pie(axes) or _bars(axes) or _boxes(axes) or _lines(axes) or _scatter(axes)
    return {"title": axes.get_title() or None, **_rounded(chart or {"type": "unknown", "elements": []})}


def _rounded(value: Any) -> Any:
    """Drops the last digits of fractions, which hold only the errors of arithmetic, as in 0.1 + 0.2."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.14g}") if isinstance(value, float) and not value.is_integer() else value


def _pie(axes: Any) -> Chart | None:
    # matplotlib computes the angles in single precision.
    elements = [
        {
            "label": patch.get_label(),
            "angle": round(abs(float(patch.theta2 - patch.theta1)), 3),
            "radius": float(patch.r),
        }
        for patch in axes.patches
        if isinstance(patch, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _bars(axes: Any) -> Chart | None:
    groups = [container for container in axes.containers if isinstance(container, BarContainer)]
    if not groups:
        return None
    # Clients expect the categories along x, whichever way the bars point.
    across, along = (axes.yaxis, axes.xaxis) if groups[0].orientation == "horizontal" else (axes.xaxis, axes.yaxis)
    ticks = [label.get_text() for label in across.get_ticklabels()]
    elements = []
    for index, group in enumerate(groups):
        centres = [f"{bar.get_center()[0 if across is axes.xaxis else 1]:g}" for bar in group]
        labels = ticks if len(ticks) == len(group) else centres
        elements += [
            {"label": label, "group": _series_name(group, index), "value": float(value)}
            for label, value in zip(labels, group.datavalues, strict=True)
            if math.isfinite(value)
        ]
    return {"type": "bar", "elements": elements, **_label("x", across), **_label("y", along)}


def _boxes(axes: Any) -> Chart | None:
    """A box plot keeps no record of its figures, so they are read from its lines."""
    parts = [line for line in axes.get_lines() if line.get_label() == "_nolegend_" or len(line.get_xydata()) == 2]
    strokes = [line.get_xydata() for line in parts if len(line.get_xydata()) == 2 and line.get_linestyle() == "-"]
    if len(strokes) < 3 or parts[0].get_label() != "_nolegend_":
        return None
    # Each box begins with its two whiskers, which share its position.
    position = 0 if len({*strokes[0][:, 0], *strokes[1][:, 0]}) == 1 else 1
    value = 1 - position
    across, along = (axes.yaxis, axes.xaxis) if position else (axes.xaxis, axes.yaxis)
    names = {label.get_position()[position]: label.get_text() for label in across.get_ticklabels()}
    marks = [point for line in axes.get_lines() if line.get_linestyle() == "None" for point in line.get_xydata()]
    elements = []
    for centre, group in groupby(strokes, lambda stroke: round(float(stroke[:, position].mean()), 9)):
        box = [stroke[:, value].tolist() for stroke in group]
        if len(box) < 3:
            return None
        (first, least), (third, most), *_, (median, _) = box
        outliers = [float(mark[value]) for mark in marks if math.isclose(mark[position], centre)]
        elements.append(
            {
                "label": names.get(centre, f"{centre:g}"),
                "min": least,
                "first_quartile": first,
                "median": median,
                "third_quartile": third,
                "max": most,
                "outliers": [outlier for outlier in outliers if not least <= outlier <= most],
            }
        )
    return {"type": "box_and_whisker", "elements": elements, **_label("x", across), **_label("y", along)}


def _lines(axes: Any) -> Chart | None:
    lines = [line for line in axes.get_lines() if len(line.get_xydata())]
    # Error bars and their like are drawn as lines that hide from the legend, and are no series.
    if any(line.get_label() == "_nolegend_" for line in lines):
        return None
    kind = "scatter" if all(line.get_linestyle() == "None" for line in lines) else "line"
    return _points(kind, axes, [(line, line.get_xydata()) for line in lines])


def _scatter(axes: Any) -> Chart | None:
    collections = [collection for collection in axes.collections if isinstance(collection, PathCollection)]
    return _points("scatter", axes, [(collection, collection.get_offsets()) for collection in collections])


def _points(kind: str, axes: Any, series: list[tuple[Any, Any]]) -> Chart | None:
    if not series or sum(len(points) for _, points in series) > MAX_POINTS:
        return None
    read_x, x_fields = _axis("x", axes.xaxis)
    read_y, y_fields = _axis("y", axes.yaxis)
    elements = [
        {
            "label": _series_name(artist, index),
            "points": [[read_x(x), read_y(y)] for x, y in points if math.isfinite(x) and math.isfinite(y)],
        }
        for index, (artist, points) in enumerate(series)
    ]
    return {"type": kind, "elements": elements, **x_fields, **y_fields}


def _axis(name: str, axis: Any) -> tuple[Callable[[float], float | str], Chart]:
    """Returns what turns a position on the axis back into a value, and the axis's fields."""
    labels = [label.get_text() for label in axis.get_ticklabels()]
    ticks = [float(tick) for tick in axis.get_ticklocs()]
    converter = type(axis.get_converter()).__name__
    scale = "datetime" if "Date" in converter else "categorical" if "Category" in converter else axis.get_scale()
    categories: dict[float, str] = dict(zip(ticks, labels, strict=False)) if scale == "categorical" else {}

    def read(position: float) -> float | str:
        if scale == "datetime":
            return str(dates.num2date(position).isoformat())
        return categories.get(float(position), float(position))

    fields = {f"{name}_ticks": [read(tick) for tick in ticks], f"{name}_tick_labels": labels, f"{name}_scale": scale}
    return read, fields | _label(name, axis)


def _label(name: str, axis: Any) -> Chart:
    text = axis.get_label_text()
    unit = _UNIT.search(text)
    return {f"{name}_label": text or None, f"{name}_unit": unit and (unit[1] or unit[2])}


def _series_name(artist: Any, index: int) -> str:
    label = str(artist.get_label())
    return f"Group {index}" if label.startswith("_") else label
