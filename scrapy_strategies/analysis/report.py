"""A comparison as one self-contained web page."""

import base64
import io
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scrapy_strategies.analysis.results import DEFAULT, ORACLE, Comparison

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#6A3D9A", "#8C564B"]
_BASELINES = {ORACLE: ("#000000", ":"), DEFAULT: ("#777777", "--")}


def plot(comparison: Comparison) -> Figure:
    panels = {"Items collected": "item_curve"} if comparison.items else {}
    panels["PageRank collected"] = "rank_curve"
    end = max(each.moments[-1] for each in comparison.measurements)
    moments = np.linspace(0, end, 400)
    figure = Figure(figsize=(9.6, 4.4), layout="constrained")
    for index, (title, name) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        for number, measurement in enumerate(comparison.measurements):
            values = measurement.at(getattr(measurement, name), moments)
            colour, style = _BASELINES.get(
                measurement.name, (_COLOURS[number % len(_COLOURS)], "-")
            )
            label = measurement.name if index == 1 else None
            axes.plot(moments, values, style, color=colour, label=label, zorder=20 - number)
        unit = "Seconds" if comparison.by_time else "Requests"
        axes.set(title=title, xlabel=unit, xlim=(0, end), ylim=(0, None))
        if name == "rank_curve":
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
        legend=escape(" ".join(comparison.legend())),
        plot=base64.b64encode(image.getvalue()).decode(),
        rows="\n".join([line("th", header), *(line("td", row) for row in rows)]),
    )
