"""Formatting of a leaderboard as a Markdown or LaTeX table."""

import re
from collections.abc import Callable

import polars as pl

_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX_ESCAPES |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
_LATEX_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}


def format_markdown(table: pl.DataFrame) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)

    header, *rows = _format_cells(table, escape_text, "**{}**")
    separator = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))


def format_latex(table: pl.DataFrame) -> str:
    """Return `table` as a LaTeX tabular, which requires the booktabs package."""

    def escape_text(text: str) -> str:
        return "".join(_LATEX_ESCAPES.get(character, character) for character in text)

    header, *rows = (
        f"{' & '.join(row)} \\\\" for row in _format_cells(table, escape_text, "\\textbf{{{}}}")
    )
    opening = f"\\begin{{tabular}}{{l{'r' * (table.width - 1)}}}"
    lines = [opening, "\\toprule", header, "\\midrule", *rows, "\\bottomrule", "\\end{tabular}"]
    return "\n".join(lines) + "\n"


TABLE_FORMATTERS = {".md": format_markdown, ".tex": format_latex}


def _format_cells(
    table: pl.DataFrame, escape_text: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Return the header and rows of `table` as text, with each numeric column's maximum in bold."""

    def format_column(column: pl.Series) -> list[str]:
        if not column.dtype.is_float():
            return [escape_text(" ".join(text.split())) for text in (column.name, *column)]
        formatted_values = [
            (bold_template if value == column.max() else "{}").format(f"{value:.4f}")
            for value in column
        ]
        return [escape_text(column.name.upper()), *formatted_values]

    return [list(row) for row in zip(*map(format_column, table), strict=True)]
