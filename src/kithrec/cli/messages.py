"""Translation of the Python parameters in library messages into command-line flags."""

import ast
import re
import shlex
from functools import cache
from importlib import import_module
from typing import Any

import typer

#: Matches a quoted value, which is user text and is not translated, or a parameter in backticks.
_QUOTED_TEXT_OR_PARAMETER = re.compile(
    r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1(?!\w)|`(?P<name>[a-z_]+)(?:=(?P<literal>[^`]+))?`"""
)
#: Parameters whose flag is not the parameter name with hyphens.
_IRREGULAR_FLAGS = {
    "cutoffs": "-n",
    "group_sizes": "--group-size",
    "readmit_users": "--readmit",
    "rules": "--rule",
    "strategy_options": "--set",
    "weights": "--weight",
}


def translate_parameters(message: str) -> str:
    """Return `message` with each backticked parameter, and its value, written as a flag.

    A name that no command accepts as a flag is left unchanged.
    """
    return _QUOTED_TEXT_OR_PARAMETER.sub(_translate_match, message)


def _translate_match(match: re.Match[str]) -> str:
    name, literal = match["name"], match["literal"]
    if name is None:
        return match[0]
    flag = _IRREGULAR_FLAGS.get(name, f"--{name.replace('_', '-')}")
    if flag not in _collect_flags():
        return match[0]
    if literal is None:
        return flag
    try:
        return _format_argument(flag, ast.literal_eval(literal))
    except ValueError, SyntaxError:  # A placeholder, such as (LOW, HIGH).
        return f"{flag} {re.sub(r'''[(){},'"]''', '', literal.replace(': ', '='))}"


def _format_argument(flag: str, value: object) -> str:
    match value:
        case True:
            return flag
        case False:
            return f"--no-{flag.removeprefix('--')}"
        case dict():
            entries = (f"{key}={'' if entry is None else entry}" for key, entry in value.items())
            return f"{flag} {shlex.quote(','.join(entries))}"
        case tuple():
            return shlex.join([flag, *map(str, value)])
        case list():
            return " ".join(_format_argument(flag, element) for element in value)
        case _:
            return shlex.join([flag, str(value)])


@cache
def _collect_flags() -> frozenset[str]:
    """Return the flags of all commands, since a message may refer to another command's flag."""
    root_command: Any = typer.main.get_command(import_module("kithrec.cli.main").app)
    commands = root_command.commands.values()
    return frozenset(
        flag for command in commands for parameter in command.params for flag in parameter.opts
    )
