"""Defaults for a command's flags from environment variables and a TOML file."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from kithrec.errors import KithrecError, format_suggestions


class ConfigurableCommand(TyperCommand):
    """A command whose flags default to the environment variables `KITHREC_<COMMAND>_<FLAG>`."""

    def __init__(self, name: str, **arguments: Any) -> None:
        super().__init__(name, **arguments)
        for key, option in _collect_options(self).items():
            option.envvar = f"KITHREC_{name}_{key}".upper().replace("-", "_")


def _collect_options(command: Any) -> dict[str, TyperOption]:
    """Return the options by flag name, except `--model`: only the command line may import code."""
    return {
        option.opts[0].removeprefix("--"): option
        for option in command.params
        if isinstance(option, TyperOption) and option.opts[0] != "--model"
    }


def _load_defaults(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    import tomllib

    try:
        settings = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise KithrecError(f"{path} is not valid TOML: {error}.") from None
    options, context.default_map = _collect_options(context.command), {}
    del options["config"]
    for key, value in settings.items():
        if (option := options.get(key)) is None:
            raise KithrecError(f"{path}: unknown key {key!r}.{format_suggestions(key, options)}")
        # As text, the values are validated exactly as the command line's are.
        texts = [*map(str, value if isinstance(value, list) else [value])]
        if isinstance(value, dict) or (len(texts) != 1 and not option.multiple):
            raise KithrecError(f"{path}: expected a single value for {key!r}.")
        context.default_map[str(option.name)] = texts if option.multiple else texts[0]


#: Must be a command's first option, so that it is processed before any other takes its default.
ConfigFile = Annotated[
    Path | None,
    typer.Option(help="A TOML file of defaults, by flag name.", callback=_load_defaults),
]
