"""An audit's figures, as JSON and as one self-contained page."""

import html
import json
import math
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pyg_fairhet.auditing import charts, summary
from pyg_fairhet.auditing.figures import DataFigures, DeployedFigures
from pyg_fairhet.auditing.wording import percent, span
from pyg_fairhet.core.files import atomic_path


class Report:
    """What :func:`~pyg_fairhet.audit` found. A notebook displays it as a page.

    Attributes:
        figures: Everything on the page, as plain values. What could not be measured is ``None``.
        score: The widest gap between groups beyond chance, in standard deviations, or 0.
    """

    def __init__(self, measured: DataFigures | DeployedFigures) -> None:
        self._measured, self.score = measured, measured.score
        figures = {"summary": summary.summarize(measured), **asdict(measured)}
        text = json.dumps(figures, default=lambda number: number.item())
        self.figures: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)

    def to_json(self) -> str:
        """The figures as JSON."""
        return json.dumps(self.figures, indent=1, ensure_ascii=False) + "\n"

    def to_html(self) -> str:
        """The page. It runs no script and fetches nothing."""
        environment = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"number": _number, "points": _points, "with_code": _with_code}
        environment.filters |= {"percent": percent, "span": span}
        page = "data.html" if isinstance(self._measured, DataFigures) else "deployed.html"
        return environment.get_template(page).render(
            vars(self._measured),
            measured=self._measured,
            summary=self.figures["summary"],
            charts=charts,
            headings=summary.HEADINGS,
            check_names=summary.CHECKS,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, or the figures if ``path`` ends in ``.json``, whole or not at all."""
        text = self.to_json() if Path(path).suffix.lower() == ".json" else self.to_html()
        with atomic_path(path) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        lines = (f"{summary.HEADINGS[key]} {text}" for key, text in self.figures["summary"].items())
        # A control character in a name would start a line of its own, or command the terminal.
        return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        return (
            f'<iframe title="Bias audit" sandbox srcdoc="{html.escape(self.to_html())}" '
            'style="width:100%;height:720px;border:0"></iframe>'
        )


_COMMAND = r"pyg-fairhet debias|--(budget \d(\.\d+)?|missing|positive)"


def _number(value: float, style: str = ".2f") -> str:
    return format(value, style if style == "," else f"z{style}") if math.isfinite(value) else "n/a"


def _with_code(text: str) -> Markup:
    """Escaped text in which commands and options stand out, and do not break at their hyphens."""
    return Markup(re.sub(_COMMAND, r"<code>\g<0></code>", str(escape(text))))


def _points(value: float, sign: str = "") -> str:
    return format(100 * value, f"{sign}z.1f") if math.isfinite(value) else "n/a"
