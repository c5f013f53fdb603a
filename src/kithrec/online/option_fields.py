"""The JSON form of request options, for HTTP bodies and stored scenarios."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt

from kithrec.recommender.cursor import MAX_CURSOR_LENGTH
from kithrec.recommender.requests import OptionForm, get_declarations
from kithrec.recommender.rules.schema import Rules, Text, Where
from kithrec.strategies import STRATEGIES

MAX_N = 1000
MAX_OFFSET = 10_000
MAX_MEMBERS = 2000
MAX_CANDIDATES = 100_000
#: The total of likes, dislikes, ratings, friends and earlier picks over all members.
MAX_INLINE_INTERACTIONS = 20_000
MAX_FILTERS = 100

Id = Text | StrictInt
InlineIds = Annotated[list[Id], Field(max_length=MAX_INLINE_INTERACTIONS)]
_FILTER_LIMIT = Field(max_length=MAX_FILTERS)

#: The JSON type of each option form. None of them accepts a file path or an import path.
_FIELD_TYPES: dict[OptionForm, Any] = {
    "items": Annotated[list[Id], Field(max_length=MAX_CANDIDATES)] | None,
    "item names": InlineIds,
    "where": Where,
    "rules": Rules,
    "cursor": Annotated[str, Field(max_length=MAX_CURSOR_LENGTH)] | None,
    "limits": Annotated[dict[Text, Annotated[int, Field(ge=1)]], _FILTER_LIMIT],
    "strategy": Literal[tuple(STRATEGIES)] | None,
    "settings": Annotated[dict[Text, float], _FILTER_LIMIT],
    "weights": Annotated[dict[Text, float], Field(max_length=MAX_MEMBERS)]
    | Literal["activeness"]
    | None,
}
_MAXIMA = {"n": MAX_N, "offset": MAX_OFFSET, "new_slots": MAX_N}


def build_option_fields(options_class: type) -> dict[str, Any]:
    """Return a Pydantic field definition for each option of `options_class` that JSON can hold."""
    fields: dict[str, Any] = {}
    for name, (hint, option) in get_declarations(options_class).items():
        bounds: dict[str, Any] = {}
        if hint in (int, float):
            bounds = {"ge": option.minimum, "le": _MAXIMA.get(name, option.maximum)}
        if option.form is None or option.form in _FIELD_TYPES:
            field_type = hint if option.form is None else _FIELD_TYPES[option.form]
            default_factory = (
                list if option.default == () else dict if option.default == {} else None
            )
            default: Any = (
                {"default_factory": default_factory}
                if default_factory
                else {"default": option.default}
            )
            fields[name] = (field_type, Field(**default, description=option.help, **bounds))
    return fields
