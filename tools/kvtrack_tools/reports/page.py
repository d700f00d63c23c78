"""What every report shares: one self-contained, printable HTML page with its figures inside it."""

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from kvtrack.whole_file import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
AXIS_COLOURS = {"LR": "#0072b2", "SI": "#009e73", "AP": "#d55e00"}
BREATHING_COLOUR = "#7a4fb3"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kvtrack_tools.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def new_figure(width_in: float = 9.0, height_in: float = 4.0) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and not every page has a plot

    return Figure(figsize=(width_in, height_in), layout="constrained")


def figure_uri(figure: "Figure") -> str:
    """The figure as an <img> source. PNG, so that its size does not grow with the number of frames."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fills a template of `templates/`, which extends page.html. Text is escaped."""
    page = _TEMPLATES.get_template(template).render(version=version("kvtrack"), **values)
    write_whole(path, page.encode(errors="replace"))
