"""Exception classes, and functions that format one-line error messages."""

import importlib.util
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import Any


class KithrecError(ValueError):
    """Invalid input data, options or request. It is the base class of kithrec's errors."""


class UnknownIdError(KithrecError):
    """An id that is not in the model's vocabulary."""


class ModelFileError(KithrecError):
    """A model file that is corrupt, has a newer format, or is not a model file."""


class BadRowError(KithrecError):
    """An invalid row in a live write. The whole batch is rejected."""


class StoreUnavailableError(KithrecError):
    """The store is temporarily unreachable or not writable. The write can be retried."""


class ServerUnavailableError(KithrecError):
    """A server did not reply, was overloaded or failed. A write may or may not be stored."""


class BadKeyError(KithrecError):
    """A room key that is unknown or revoked, or that does not permit the operation."""

    def __init__(self, message: str, is_known: bool = False) -> None:
        super().__init__(message)
        self.is_known = is_known


def format_validation_error(errors: Iterable[Mapping[str, Any]], path_prefix: str = "") -> str:
    """Format one of Pydantic's validation `errors` as "field.path: message", without the input.

    The error with the longest field path is used, since it is the most specific one for a union.
    """
    deepest_error = max(errors, key=lambda error: len([*filter(_is_field_name, error["loc"])]))
    field_names = map(str, filter(_is_field_name, deepest_error["loc"]))
    field_path = ".".join(filter(None, [path_prefix, *field_names])) or "body"
    return f"{field_path[:200]}: {deepest_error['msg'].removeprefix('Value error, ')}."


@contextmanager
def prefix_errors(field_path: str) -> Iterator[None]:
    """Start the message of any `KithrecError` in the block with `field_path`."""
    try:
        yield
    except KithrecError as error:
        raise type(error)(f"{field_path}: {error}") from None


def _is_field_name(part: object) -> bool:
    """Return whether `part` of an error location is a field, not a union member or a source."""
    non_field_names = ("body", "query", "path", "str", "int", "float", "bool", "Described")
    return (
        part not in non_field_names
        and "[" not in str(part)
        and not str(part).startswith("constrained-")
        and not str(part).endswith("Rule")
    )


def format_suggestions(word: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the `candidates` close to `word`, or "" if none is."""
    names_by_casefold = {name.casefold(): name for name in candidates}
    matches = get_close_matches(word.casefold(), names_by_casefold, n=3)
    return (
        f" Did you mean {format_examples(names_by_casefold[name] for name in matches)}?"
        if matches
        else ""
    )


def format_examples(values: Iterable[object], max_count: int = 3) -> str:
    """Return the first `max_count` of `values`, each truncated to 60 characters and quoted."""
    return ", ".join(repr(str(value)[:60]) for value in islice(values, max_count))


def require_extra(extra: str, *modules: str) -> None:
    """Raise `KithrecError` with the install command of `extra` if any of `modules` is missing."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise KithrecError(
            f"This feature requires the '{extra}' extra. "
            f"In a clone of kithrec, run: pip install '.[{extra}]'"
        )
