"""Typed options, and the registries that resolve model and strategy names to classes."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from kithrec.errors import KithrecError, format_suggestions


class Options(BaseModel):
    """Base class of a model's or a strategy's options, as a frozen Pydantic model.

    One declaration defines the Python keywords, the command line's settings, the entries in a model
    file and the documentation.

    Attributes:
        tuning: The lower and upper bound that `tune` searches, for each tunable option.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    tuning: ClassVar[Mapping[str, tuple[float, float]]] = {}


class Configurable[OptionsT: Options]:
    """Base class of the objects that take `Options` as keyword arguments.

    The options class is the type argument, as in `class Als(Model[AlsOptions])`.
    """

    options_class: ClassVar[type[Options]] = Options
    #: Whether it was built from a paper's abstract only, so its results do not represent the
    #: original.
    reconstruction: ClassVar[bool] = False
    options: OptionsT

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Options):
                    cls.options_class = argument

    def __init__(self, /, **options: Any) -> None:
        """Validate and store the options.

        Args:
            **options: Values for the fields of `options_class`.

        Raises:
            KithrecError: If an option is unknown or its value is invalid.
        """
        try:
            self.options = self.options_class(**options)  # type: ignore[assignment]
        except ValidationError as error:
            raise KithrecError(self._format_validation_error(error)) from None

    def _format_validation_error(self, error: ValidationError) -> str:
        first_error = error.errors()[0]
        option_name = str(first_error["loc"][0]) if first_error["loc"] else ""
        if first_error["type"] != "extra_forbidden":
            return f"Invalid option {option_name}={first_error['input']!r}: {first_error['msg']}."
        option_names = list(self.options_class.model_fields)
        hint = (
            format_suggestions(option_name, option_names)
            or f" Valid options: {', '.join(option_names) or 'none'}."
        )
        return f"{type(self).__name__} has no option {option_name!r}.{hint}"


class Registry[T: Configurable[Any]]:
    """Maps names to `module:Class` paths, and imports each class on first use."""

    def __init__(self, kind: str, base: type[T], paths: Mapping[str, str]) -> None:
        self._kind, self._base, self._paths = kind, base, paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __getitem__(self, name: str) -> type[T]:
        """Return the built-in class `name`. Untrusted names are safe: no other path is imported."""
        if name not in self._paths:
            hint = format_suggestions(name, self) or f" Choose from: {', '.join(self)}."
            raise KithrecError(f"Unknown {self._kind} {name!r}.{hint}")
        return self._import_class(self._paths[name])

    def resolve_class(self, name: str) -> type[T]:
        """Return the built-in class `name`, or import a custom class if it is `module:Class`."""
        return self._import_class(name) if ":" in name else self[name]

    def create_instance(
        self, name_or_instance: str | T, options: Mapping[str, Any] | None = None
    ) -> T:
        """Instantiate a named class with `options`, or return an instance unchanged."""
        if isinstance(name_or_instance, str):
            return self.resolve_class(name_or_instance)(**(options or {}))
        if not isinstance(name_or_instance, self._base):
            raise KithrecError(
                f"Expected a {self._kind} name or a {self._base.__name__} instance, "
                f"got {type(name_or_instance).__name__}."
            )
        if options:
            raise KithrecError(
                f"Cannot apply the options {list(options)} to a {self._kind} instance. "
                "Pass them to its constructor."
            )
        return name_or_instance

    def get_name(self, instance: T) -> str:
        """Return the registered name of the class of `instance`, or else its `module:Class`."""
        path = f"{type(instance).__module__}:{type(instance).__qualname__}"
        return next(
            (name for name, registered_path in self._paths.items() if registered_path == path), path
        )

    def _import_class(self, path: str) -> type[T]:
        module_name, _, class_name = path.partition(":")
        try:
            imported = getattr(importlib.import_module(module_name), class_name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise KithrecError(f"Cannot import the {self._kind} {path!r}: {error}.") from None
        if not (isinstance(imported, type) and issubclass(imported, self._base)):
            raise KithrecError(f"{path!r} is not a subclass of kithrec.{self._base.__name__}.")
        return imported
