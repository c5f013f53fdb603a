"""The data model of a report, and its rendering as one self-contained HTML file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import polars as pl

from kithrec.errors import require_extra
from kithrec.io.atomic import open_atomically


def require_report_extra() -> None:
    require_extra("report", "jinja2", "matplotlib")


@dataclass(frozen=True)
class Chart:
    #: SVG markup from `charts`. It is the only value that the template does not escape.
    svg: str
    #: The name, colour and marker of each series.
    legend: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    chart: Chart | None = None
    table: pl.DataFrame | None = None
    #: Whether the section is rendered as a closed <details> element.
    is_collapsed: bool = False
    #: The name, mean, and lower and upper confidence bound of each system.
    bars: Sequence[tuple[str, float, float, float]] = ()
    definitions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str
    summary: str
    sections: list[Section]
    settings: dict[str, Any] = field(default_factory=dict)

    def write(self, path: str | os.PathLike[str]) -> None:
        import jinja2

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["format_cell"] = _format_cell
        template = files(__package__).joinpath("html_report.html").read_text(encoding="utf-8")
        with open_atomically(path) as file:
            file.write(environment.from_string(template).render(page=self).encode())


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 1 else f"{value:,.2f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
