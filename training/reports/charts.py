"""Reports as single HTML files: the charts' look, and the templates around them."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ingest.writing.pages import templates_of

LEGITIMATE, FRAUD, GUIDE = "#3b6ea5", "#d1581f", "#7b8490"
_STYLE = {
    "axes.edgecolor": "#b9c0c9",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#eceff2",
    "legend.frameon": False,
    # The browser sets the text, so that it shows any script, and users' dollar signs are no formulas.
    "svg.fonttype": "none",
    "svg.hashsalt": "fraudline",
    "text.parse_math": False,
}


def percent(share: float) -> str:
    """To about three digits, and never 0% or 100% for a share that is neither."""
    if share != share:
        return "–"  # noqa: RUF001
    if 0 < share < 0.0001 or 0.999 < share < 1:
        return "<0.01%" if share < 0.5 else ">99.9%"
    return f"{share:.{0 if share in (0, 1) else 2 if share < 0.1 else 1}%}"


def percent_ticks() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{share * 100:g}%")


def number_ticks() -> FuncFormatter:
    return FuncFormatter(lambda number, _: f"{number:,.10g}")


def chart(draw: Callable[[Axes], object], width: float = 4.8, height: float = 3.0) -> str:
    """What `draw` puts on the axes, as the address of an image that holds its own data."""
    image = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="tight")
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = templates_of("training.reports")
    templates.filters.update(percent=percent, whole="{:,.0f}".format)
    path.write_text(templates.get_template(template).render(values), encoding="utf-8", errors="replace")
