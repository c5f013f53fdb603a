"""Flags that several commands share, each declared once."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, is_typeddict

import typer

from kithrec.cli.request_flags import build_request_parameters, parse_pairs, pop_request_options
from kithrec.cli.terminal import show_progress_bars
from kithrec.recommender.requests import PageOptions

if TYPE_CHECKING:
    from kithrec.compute.blocks import Workers
    from kithrec.io.table import ReadOptions


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that each dataclass or TypedDict parameter becomes one flag per field."""
    signature = inspect.signature(command)
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if is_dataclass(parameter.annotation) or is_typeddict(parameter.annotation)
    }
    parameters = [
        parameter for name, parameter in signature.parameters.items() if name not in groups
    ]
    for group in groups.values():
        is_request = is_typeddict(group)
        parameters += (
            build_request_parameters(group)
            if is_request
            else inspect.signature(group).parameters.values()
        )

    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            if is_typeddict(group):
                values[name] = pop_request_options(group, values)
            else:
                values[name] = group(
                    **{field.name: values.pop(field.name) for field in fields(group)}
                )
        command(**values)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__name__, run_command.__doc__ = command.__name__, command.__doc__
    return run_command


def declare_flag(panel: str | None, help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel=panel)


RatingsFiles = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[RATINGS]...", help="Tables of user, item[, rating, time, kind]."),
]
Guests = Annotated[
    list[str] | None,
    declare_flag(
        None, "An unknown user: 'name=Kim;likes=Alien|The Matrix;dislikes=Up'", metavar="SPEC"
    ),
]
ForUser = Annotated[str | None, declare_flag(None, "Exclude this user's seen items.", metavar="ID")]
StoreAddress = Annotated[
    str | None,
    declare_flag(
        None, "The event store: a SQLite file or a postgresql:// URI.", metavar="FILE|URL"
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `fit`.")]
CustomModelClass = Annotated[
    str | None,
    declare_flag(None, "The class of a custom model.", "--model", metavar="MODULE:CLASS"),
]
Settings = Annotated[
    list[str] | None, declare_flag(None, "Set an option; repeatable.", "--set", metavar="KEY=VALUE")
]
Seed = Annotated[int, declare_flag(None, "The random seed.")]
_PARSING_PANEL, _PARALLELISM_PANEL = "Parsing", "Parallelism"


@dataclass(frozen=True)
class ReadFlags:
    columns: Annotated[
        list[str] | None,
        declare_flag(
            _PARSING_PANEL,
            "Columns by name or position: user=who,item=2,links.friend=to",
            metavar="MAP",
        ),
    ] = None
    encoding: Annotated[
        str | None, declare_flag(_PARSING_PANEL, "The text encoding. Default: UTF-8.")
    ] = None
    time_format: Annotated[
        str | None, declare_flag(_PARSING_PANEL, "A strftime format, such as %d/%m/%Y.")
    ] = None
    skip_bad_rows: Annotated[
        bool, declare_flag(_PARSING_PANEL, "Drop rows that cannot be parsed.", "--skip-bad-rows")
    ] = False

    def to_read_options(self) -> ReadOptions:
        from kithrec.io.table import ReadOptions

        entries = [entry for text in self.columns or () for entry in text.split(",")]
        if not any("=" in entry for entry in entries):  # A header, as in user,item,-,rating.
            entries = [
                f"{role}={position}"
                for position, role in enumerate(entries, 1)
                if role.strip("-_ ")
            ]
        columns = dict(parse_pairs(entries, "--columns"))
        return ReadOptions(columns, self.encoding, self.time_format, self.skip_bad_rows)


@dataclass(frozen=True)
class OutputFlags(ReadFlags):
    output: Annotated[
        Path | None,
        declare_flag("List", "A .csv, .parquet, .json, .jsonl or .xlsx file.", "--output", "-o"),
    ] = None

    def prepare_request(
        self, options: PageOptions, *inputs: Path | None, extra_output: Path | None = None
    ) -> None:
        """Check that no output overwrites an input, and add the parsing flags to `options`."""
        from kithrec.io.writer import check_output_tables

        files = [value for value in options.values() if isinstance(value, Path)]
        check_output_tables([self.output, extra_output], [*inputs, *files])
        options["reading"] = self.to_read_options()


@dataclass(frozen=True)
class WorkerFlags:
    threads: Annotated[
        int | None, declare_flag(_PARALLELISM_PANEL, "The thread count. Default: all cores.")
    ] = None
    ray: Annotated[
        str | None,
        declare_flag(_PARALLELISM_PANEL, "A Ray cluster's address, or 'local'.", metavar="ADDRESS"),
    ] = None

    @contextmanager
    def open_workers(self) -> Iterator[Workers]:
        from kithrec.compute.blocks import Workers

        with show_progress_bars() as progress:
            yield Workers(self.threads, self.ray, progress)
