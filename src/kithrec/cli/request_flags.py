"""The flags of a request, derived from its options in `kithrec.recommender.requests`."""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kithrec.errors import KithrecError
from kithrec.recommender.requests import Guest, OptionForm, get_choices, get_declarations


def parse_pairs(texts: list[str] | None, flag_name: str) -> list[tuple[str, str]]:
    """Parse each `KEY=VALUE` of `texts` into a pair. `flag_name` is for the error message."""
    parsed_pairs = []
    for text in texts or ():
        key, separator, value = text.partition("=")
        if not separator:
            raise KithrecError(f"{flag_name} takes KEY=VALUE, not {text!r}.")
        parsed_pairs.append((key.strip(), value.strip()))
    return parsed_pairs


def parse_guest(text: str) -> Guest:
    """Parse `--guest`. Fields end at `;` and values at `|`, since titles often contain commas."""
    parts = [part if "=" in part else f"likes={part}" for part in text.split(";") if part.strip()]
    fields: dict[str, Any] = {}
    for key, value in parse_pairs(parts, "--guest"):
        if key == "name":
            fields[key] = value
        elif key in ("likes", "dislikes", "friends"):
            fields.setdefault(key, []).extend(filter(str.strip, value.split("|")))
        else:
            raise KithrecError(f"--guest takes name, likes, dislikes and friends, not {key!r}.")
    return Guest(**fields)


def _parse_json(text: str, flag_name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise KithrecError(f"{flag_name} has invalid JSON: {error}.") from None


def _parse_conditions(texts: list[str]) -> dict[str, Any]:
    """Parse `COLUMN=VALUE` conditions and JSON filters into one filter that requires them all."""
    where: dict[str, Any] = {}
    json_filters = []
    for text in texts:
        if text.lstrip().startswith("{"):
            json_filters.append(_parse_json(text, "--where"))
            continue
        if (
            parts := re.fullmatch(r"([^<>=]*?)([!~^*]?[<>=][<>=!~]*)(.*)", text, re.DOTALL)
        ) is None:
            raise KithrecError(f"--where takes a column, an operator and a value, not {text!r}.")
        column, operator, value = (part.strip() for part in parts.groups())
        where.setdefault(column, {}).setdefault(operator, []).append(value)
    for json_filter in json_filters:
        if repeated_keys := where.keys() & json_filter.keys():
            raise KithrecError(
                f"--where has {min(repeated_keys)!r} twice. Combine both in one JSON filter."
            )
        where |= json_filter
    return where


def _parse_numbers(texts: list[str], number_type: type, error_message: str) -> dict[str, Any]:
    try:
        return {
            name.strip(): number_type(value)
            for name, value in (text.rsplit("=", 1) for text in texts)
        }
    except ValueError:
        raise KithrecError(error_message) from None


def _parse_weights(texts: list[str]) -> Any:
    if texts == ["activeness"]:
        return texts[0]
    return _parse_numbers(texts, float, "--weight takes ID=NUMBER, or 'activeness' alone.")


@dataclass(frozen=True)
class _FlagSpec:
    """How an option is declared and parsed on the command line."""

    value_type: Any
    metavar: str
    parse: Callable[[Any], Any] = lambda value: value
    flag: str | None = None
    help_suffix: str = ""


_FORMS_WITHOUT_FLAG = ("cursor", "python")
_FLAG_SPECS: dict[OptionForm, _FlagSpec] = {
    "items": _FlagSpec(Path, "FILE"),
    "rows": _FlagSpec(Path, "FILE"),
    "item names": _FlagSpec(list[str], "ITEM"),
    "where": _FlagSpec(
        list[str],
        "COLUMN=VALUE",
        _parse_conditions,
        None,
        " Besides =, it takes !=, <, <=, > and >=. A filter may also be JSON.",
    ),
    "rules": _FlagSpec(
        list[str], "JSON", lambda texts: [_parse_json(text, "--rule") for text in texts], "--rule"
    ),
    "limits": _FlagSpec(
        list[str],
        "COLUMN=N",
        lambda texts: _parse_numbers(texts, int, "--max-per takes COLUMN=NUMBER."),
    ),
    "strategy": _FlagSpec(str, "NAME", help_suffix=" Or module:Class."),
    "settings": _FlagSpec(
        list[str], "KEY=VALUE", lambda texts: dict(parse_pairs(texts, "--set")), "--set"
    ),
    "weights": _FlagSpec(list[str], "ID=NUMBER", _parse_weights, "--weight"),
}


def build_request_parameters(options_type: type) -> list[inspect.Parameter]:
    """Return a Typer parameter for each option of `options_type` that has a flag."""
    parameters = []
    for name, (hint, option) in get_declarations(options_type).items():
        if option.form in _FORMS_WITHOUT_FLAG:
            continue
        flag_spec, default = _FlagSpec(hint, "N" if hint in (int, float) else ""), option.default
        if option.form is not None:
            flag_spec, default = _FLAG_SPECS[option.form], None
        elif choices := get_choices(hint):
            flag_spec = _FlagSpec(Literal[choices], "")
        value_type = flag_spec.value_type if default is not None else flag_spec.value_type | None
        flag = typer.Option(
            "-n" if name == "n" else flag_spec.flag or f"--{name.replace('_', '-')}",
            help=option.help + flag_spec.help_suffix,
            metavar=flag_spec.metavar or None,
            rich_help_panel="List",
        )
        annotation: Any = Annotated[value_type, flag]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    return parameters


def pop_request_options(options_type: type, values: dict[str, Any]) -> dict[str, Any]:
    """Pop the flags of `options_type` from `values`, and return keywords for `Recommender`."""
    options = {}
    for name, (_, option) in get_declarations(options_type).items():
        if option.form not in _FORMS_WITHOUT_FLAG and (value := values.pop(name)) not in (None, []):
            options[name] = value if option.form is None else _FLAG_SPECS[option.form].parse(value)
    return options
