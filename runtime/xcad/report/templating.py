"""The templates, which escape everything that is put into them."""

from pathlib import Path

import jinja2

from xcad import phrases
from xcad.version import __version__

_FOLDER = Path(__file__).parent / "templates"
STYLESHEET = _FOLDER / "style.css"

templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER, encoding="utf-8"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(phrases=phrases, xcad_version=__version__)
templates.filters.update(
    percent=phrases.percent,
    fine_percent=phrases.fine_percent,
    visible=phrases.visible,
    clock=lambda time: time.strftime("%Y-%m-%d %H:%M:%S %z").strip(),
)
