"""The schema of a scenario, and the checks that run when one is saved or previewed."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from kithrec.errors import (
    BadRowError,
    KithrecError,
    format_examples,
    format_suggestions,
    format_validation_error,
)
from kithrec.io.kinds import DEFAULT_KIND_MEANINGS, Meaning
from kithrec.io.schemas import normalise_name
from kithrec.online.option_fields import build_option_fields
from kithrec.online.scenarios.attribution import MAX_ATTRIBUTION_HOURS
from kithrec.online.scenarios.merging import merge_options
from kithrec.recommender.facade import Recommender
from kithrec.recommender.requests import GroupOptions, Guest, UserOptions, get_declarations
from kithrec.recommender.rules.schema import Rules, Text

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
MAX_VARIANTS = 20
#: These describe one request. `rules` is a field of the scenario instead.
_REQUEST_ONLY_OPTIONS = ("offset", "cursor", "earlier", "rules")
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
Name = Annotated[str, Field(pattern=NAME_PATTERN)]

if TYPE_CHECKING:
    ScenarioOptions = BaseModel
else:
    _fields = build_option_fields(UserOptions) | build_option_fields(GroupOptions)
    # Weights by member would store user ids where no erasure finds them.
    _fields["weights"] = (Literal["activeness"] | None, None)
    ScenarioOptions = create_model(
        "ScenarioOptions",
        __config__=_CONFIG,
        **{name: field for name, field in _fields.items() if name not in _REQUEST_ONLY_OPTIONS},
    )


class _Layer(BaseModel):
    model_config = _CONFIG

    options: ScenarioOptions = Field(default_factory=ScenarioOptions)
    rules: Rules = Field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "options": self.options.model_dump(mode="json", exclude_unset=True, exclude_none=True),
            "rules": [rule.model_dump(mode="json") for rule in self.rules],
        }


class VariantBody(_Layer):
    """Options and rules that apply in addition to those of the scenario."""

    share: float = Field(1, gt=0, le=1e9, description="Relative to the other variants' shares")

    def to_json(self) -> dict[str, Any]:
        return {"share": float(self.share)} | super().to_json()


class ScenarioBody(_Layer):
    """A stored request. The reply to a GET is valid here too."""

    variants: dict[Name, VariantBody] = Field(default_factory=dict, max_length=MAX_VARIANTS)
    impressions: Literal["listed", "events"] = Field(
        "listed", description="Whether each listed item counts as shown, or only impression events"
    )
    attribution_hours: float = Field(
        24,
        gt=0,
        le=MAX_ATTRIBUTION_HOURS,
        description="How long after a list an event without a request_id is attributed to it",
    )
    conversion_kinds: Annotated[list[Text], Field(min_length=1, max_length=100)] | None = Field(
        None, description="The kinds of event that are conversions. By default, all positive ones"
    )
    revision: Text | None = Field(None, description="If given, it must be the stored revision")
    name: Text | None = Field(None, description="Ignored")
    created_at: float | None = Field(None, description="Ignored")
    updated_at: float | None = Field(None, description="Ignored")

    def to_json(self) -> dict[str, Any]:
        """Return the definition as it is stored."""
        return super().to_json() | {
            "variants": {name: variant.to_json() for name, variant in self.variants.items()},
            "impressions": self.impressions,
            "attribution_hours": float(self.attribution_hours),
            "conversion_kinds": self.conversion_kinds
            and [*map(normalise_name, self.conversion_kinds)],
        }


def check_name(name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
        raise BadRowError(
            "name: expected 1 to 100 ASCII letters, digits, '_', '.' or '-', starting with a "
            f"letter or a digit, got {format_examples([name])}."
        )


def parse_definition(definition: Mapping[str, Any] | ScenarioBody) -> ScenarioBody:
    try:
        return ScenarioBody.model_validate(definition)
    except ValidationError as error:
        raise BadRowError(format_validation_error(error.errors())) from None


def check_definition(
    definition: Mapping[str, Any],
    model: Recommender,
    kinds: Mapping[str, Meaning],
    prefix: str = "",
) -> None:
    """Run each variant on `model`, so that an unknown column or item is refused.

    Raises:
        BadRowError: With the path of the invalid field, after `prefix`.
    """
    meanings = {**DEFAULT_KIND_MEANINGS, **kinds}
    for index, kind in enumerate(definition["conversion_kinds"] or ()):
        if meanings.get(kind) in (None, Meaning.DISLIKE, Meaning.REMOVE):
            raise BadRowError(
                f"{prefix}conversion_kinds.{index}: {format_examples([kind])} is not a kind of "
                f"positive event.{'' if kind in meanings else format_suggestions(kind, meanings)}"
            )
    base_fields = [*_list_fields(definition, prefix)]
    _check_fields(base_fields, model)
    for name, variant in definition["variants"].items():
        _check_fields([*base_fields, *_list_fields(variant, f"{prefix}variants.{name}.")], model)


def _list_fields(layer: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the path of each option and rule, and the request options that apply it."""
    for name, value in layer["options"].items():
        yield f"{prefix}options.{name}", {name: value}
    for index, rule in enumerate(layer["rules"]):
        yield f"{prefix}rules.{index}.{next(iter(rule))}", {"rules": [rule]}


def _check_fields(fields: list[tuple[str, dict[str, Any]]], model: Recommender) -> None:
    """Request a list with all `fields`. If that fails, find the first field that causes it."""
    requests: list[dict[str, Any]] = [{}]
    for _, options in fields:
        requests.append(merge_options(requests[-1], options, model.engine.recent.data))
    is_group = not requests[-1].keys() <= get_declarations(UserOptions).keys()
    if fields and _find_error(requests[-1], model, is_group):
        for (path, _), options in zip(fields, requests[1:], strict=True):
            if error := _find_error(options, model, is_group):
                # A rule's own error has its index in the merged list, not in the definition.
                raise BadRowError(f"{path}: {re.sub(r'^rules\.[\w.]+: ', '', error)}")


def _find_error(options: dict[str, Any], model: Recommender, is_group: bool) -> str | None:
    if is_group and (names := options.keys() - get_declarations(GroupOptions).keys()):
        return f"`{min(names)}` is for one user's list, and other options here are for a group's."
    options = options | {"impression_counts": lambda *_: {}}
    try:
        if is_group:
            model.group_list([Guest("a"), Guest("b")], **options)
        else:
            model.person_list(Guest(), **options)
    except KithrecError as error:
        return str(error)
    return None
