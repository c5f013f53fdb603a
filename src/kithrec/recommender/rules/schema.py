"""The JSON schema of `where` and `rules`, shared by Python, HTTP and stored scenarios."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    Tag,
    TypeAdapter,
    ValidationError,
)

from kithrec.errors import KithrecError, format_validation_error

MAX_RULES = 100
#: The limit on the conditions in one filter, including nested ones, and on a condition's operands.
MAX_CONDITIONS = 100
MAX_TEXT_LENGTH = 500
MAX_FACTOR = 1e9
MAX_PIN_RANK = 10_000
MAX_FATIGUE_DAYS = 3650

Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Value = Text | StrictBool | StrictInt | float
Values = Value | Annotated[list[Value], Field(max_length=MAX_CONDITIONS)]
Relation = Literal["=", "!=", "<", "<=", ">", ">="]
#: Conditions by column. The keys `any` and `all` take a list of filters.
type Filter = dict[Text, Values | dict[Relation, Values] | list[Filter]]


def is_filter_list(specification: Any) -> bool:
    """Return whether a value of a filter is a list of filters, and not a column's operands."""
    return isinstance(specification, list | tuple) and any(
        isinstance(operand, Mapping) for operand in specification
    )


def count_conditions(where: Mapping[str, Any]) -> int:
    """Return the number of keys in `where` and its nested filters. An empty filter counts as 1."""
    nested_filters = (
        branch for value in where.values() if is_filter_list(value) for branch in value
    )
    return max(1, len(where)) + sum(map(count_conditions, nested_filters))


def _check_condition_count(where: Filter) -> Filter:
    if count_conditions(where) > MAX_CONDITIONS:
        raise ValueError(f"A filter has at most {MAX_CONDITIONS} conditions")
    return where


def _require_condition(where: Filter) -> Filter:
    if not where:
        raise ValueError("A boost needs at least one condition")
    return where


Where = Annotated[Filter, AfterValidator(_check_condition_count)]


class _RuleModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class BoostRule(_RuleModel):
    """Divides the rank of the matching items by `factor`."""

    boost: Annotated[Where, AfterValidator(_require_condition)] = Field(
        description="A filter, as for `where`"
    )
    factor: float = Field(
        ge=0, le=MAX_FACTOR, strict=True, description="Above 1 promotes, and below 1 buries"
    )


class PinRule(_RuleModel):
    """Lists an item at a fixed rank, unless it is excluded or filtered out."""

    pin: Annotated[Text, Field(min_length=1)] | StrictInt = Field(description="An id or a title")
    rank: int = Field(1, ge=1, le=MAX_PIN_RANK, strict=True)


class FatigueLimit(_RuleModel):
    impressions: int = Field(ge=1, strict=True)
    days: float = Field(gt=0, le=MAX_FATIGUE_DAYS, strict=True)


class FatigueRule(_RuleModel):
    """Excludes the items that the user, or any member, was shown too often."""

    fatigue: FatigueLimit


_TAGS = {"boost": "BoostRule", "pin": "PinRule", "fatigue": "FatigueRule"}


def _get_rule_tag(rule: Any) -> str | None:
    if isinstance(rule, Mapping):
        return next((tag for key, tag in _TAGS.items() if key in rule), None)
    return type(rule).__name__


Rule = Annotated[
    Annotated[BoostRule, Tag("BoostRule")]
    | Annotated[PinRule, Tag("PinRule")]
    | Annotated[FatigueRule, Tag("FatigueRule")],
    Discriminator(
        _get_rule_tag,
        custom_error_type="unknown_rule",
        custom_error_message="A rule is an object with the key 'boost', 'pin' or 'fatigue'",
    ),
]
Rules = Annotated[list[Rule], Field(max_length=MAX_RULES)]
_RULES_ADAPTER = TypeAdapter[list[Rule]](Rules, config=ConfigDict(defer_build=True))


def parse_rules(rules: Any, field_path: str = "rules") -> list[Rule]:
    """Validate a list of mappings or rule instances.

    Raises:
        KithrecError: If a rule is invalid. The message names the field, below `field_path`.
    """
    try:
        return _RULES_ADAPTER.validate_python(rules)
    except ValidationError as error:
        raise KithrecError(format_validation_error(error.errors(), field_path)) from None
