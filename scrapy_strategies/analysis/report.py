"""A comparison as one self-contained web page."""

from __future__ import annotations

import base64
import io
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scrapy_strategies.analysis.comparison import Comparison

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#6A3D9A", "#8C564B"]
_BASELINES = {"Oracle": ("#000000", ":"), "Scrapy's default": ("#777777", "--")}


def plot(comparison: Comparison) -> Figure:
    panels = {"PageRank collected": "rank_curve"}
    if comparison.measurements[0].item_curve is not None:
        panels["Items collected"] = "item_curve"
    figure = Figure(figsize=(9.6, 4.4), layout="constrained")
    for index, (title, name) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        for number, measurement in enumerate(comparison.measurements):
            curve = getattr(measurement, name)
            steps = np.unique(np.linspace(0, len(curve) - 1, 400).astype(int))
            colour, style = _BASELINES.get(
                measurement.name, (_COLOURS[number % len(_COLOURS)], "-")
            )
            label = measurement.name if index == 1 else None
            share = steps / (len(curve) - 1)
            axes.plot(share, curve[steps], style, color=colour, label=label, zorder=20 - number)
        axes.set(title=title, xlabel="Pages fetched", xlim=(0, 1), ylim=(0, 1.01))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def html_report(comparison: Comparison, source: str) -> str:
    image = io.BytesIO()
    plot(comparison).savefig(image, format="svg", metadata={"Date": None})
    header, *rows = comparison.table()

    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    page = Template((files(__package__) / "report.html").read_text(encoding="utf-8"))
    return page.substitute(
        source=escape(source),
        summary=escape(comparison.summary),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in comparison.notes),
        advice="".join(
            f"<p>{escape(reason)}:</p><pre>{escape(setting, quote=False)}</pre>"
            for reason, setting in comparison.advice()
        ),
        plot=base64.b64encode(image.getvalue()).decode(),
        rows="\n".join([line("th", header), *(line("td", row) for row in rows)]),
    )
