"""Every function in the API reference documents its parameters, result and errors."""

import ast
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import griffe
import pytest

import kithrec

API_PAGE = Path(__file__).parent.parent / "docs/reference/api.md"
PUBLIC_PATHS = re.findall(r"(?m)^::: (\S+)", API_PAGE.read_text(encoding="utf-8"))


def find_public_functions():
    """Yield the path, function and docstring of each public function, method and constructor."""
    for path in PUBLIC_PATHS:
        target = pkgutil.resolve_name(path)
        if not inspect.isclass(target):
            yield path, target, inspect.getdoc(target)
            continue
        for name, member in inspect.getmembers_static(target):
            function = inspect.unwrap(member) if not inspect.isclass(member) else None
            is_public = name == "__init__" or not name.startswith("_")
            if is_public and is_defined_in_package(function):
                docstring = inspect.getdoc(getattr(target, name))
                if name == "__init__" and not function.__doc__:
                    docstring = inspect.getdoc(target)
                yield f"{path}.{name}", function, docstring


def is_defined_in_package(function):
    """Return whether `function` has source in kithrec, as a dataclass's `__init__` does not."""
    package_directory = Path(kithrec.__file__).parent
    return inspect.isfunction(function) and (
        Path(function.__code__.co_filename).is_relative_to(package_directory)
    )


def find_docstring_problems(function, docstring):
    """Return a description of each way in which `docstring` is incomplete for `function`."""
    if not docstring:
        return ["no docstring"]
    sections = {
        section.kind.value: section.value
        for section in griffe.Docstring(docstring).parse("google", warnings=False)
    }
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    parameters = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    documented_parameters = {entry.name.lstrip("*") for entry in sections.get("parameters", ())}
    raised_errors = {
        ast.unparse(node.exc.func)
        for node in ast.walk(definition)
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call)
    }
    documented_errors = {str(entry.annotation) for entry in sections.get("raises", ())}
    problems = [
        *(f"Args lacks {name}" for name in parameters - documented_parameters - {"self", "cls"}),
        *(f"Args has unknown {name}" for name in documented_parameters - parameters),
        *(f"Raises lacks {name}" for name in raised_errors - documented_errors),
    ]
    if ast.unparse(definition.returns) != "None" and not sections.keys() & {"returns", "yields"}:
        problems.append("no Returns or Yields")
    return sorted(problems)


def test_api_reference_lists_every_export():
    assert {f"kithrec.{name}" for name in dir(kithrec)} - set(PUBLIC_PATHS) == set()


@pytest.mark.parametrize(
    ("function", "docstring"),
    [pytest.param(*arguments, id=path) for path, *arguments in find_public_functions()],
)
def test_docstring_is_complete(function, docstring):
    assert find_docstring_problems(function, docstring) == []


def test_incomplete_docstring_is_detected():
    def divide_evenly(total, count) -> int:
        if total % count:
            raise ValueError("total is not a multiple of count")
        return total // count

    docstring = "Divide.\n\nArgs:\n    total: The dividend.\n    size: The divisor."
    assert find_docstring_problems(divide_evenly, docstring) == [
        "Args has unknown size",
        "Args lacks count",
        "Raises lacks ValueError",
        "no Returns or Yields",
    ]
