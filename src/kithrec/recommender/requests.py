"""Declarations of all request options, from which the Python, CLI and HTTP interfaces derive.

The command line imports this module at start-up, so it must not import any heavy dependency.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypedDict, cast, get_args, get_origin, get_type_hints

from kithrec.errors import KithrecError, format_suggestions


@dataclass(frozen=True, kw_only=True)
class InlineData:
    """Interactions and links that are supplied with a request and not stored.

    Attributes:
        likes: Item ids or titles, in chronological order.
        dislikes: Item ids or titles.
        ratings: Ratings by item id or title, on the scale of the model's data.
        friends: The ids of the users whom this user follows.
    """

    likes: Sequence[Any] = ()
    dislikes: Sequence[Any] = ()
    ratings: Mapping[Any, float] = field(default_factory=dict)
    friends: Sequence[Any] = ()


@dataclass(frozen=True)
class Guest(InlineData):
    """A user who is unknown to the model, described by the request alone.

    Attributes:
        name: The name in results and in `weights`. The default is "guest".
        likes: Item ids or titles, in chronological order.
        dislikes: Item ids or titles.
        ratings: Ratings by item id or title, on the scale of the model's data.
        friends: The ids of the users whom the guest follows.
    """

    name: str | None = None


@dataclass(frozen=True)
class User(InlineData):
    """A known user, with interactions or links that apply to this request only.

    Attributes:
        id: The user's id.
        likes: Additional liked item ids or titles, in chronological order.
        dislikes: Additional disliked item ids or titles.
        ratings: Additional ratings by item id or title, on the scale of the model's data.
        friends: The ids of additional users whom the user follows.
    """

    id: Any


#: A user's id, a `Guest` or a `User`.
type UserSpec = Any
ExcludeSeen = Literal["any", "all", "none"]
#: The kind of value of an option that each interface represents differently.
OptionForm = Literal[
    "items", "item names", "rows", "where", "limits", "strategy", "settings", "weights", "rules",
    "cursor", "python",
]  # fmt: skip
#: Given user ids and a start time in Unix seconds, returns by item id the highest number of
#: impressions that any one of those users has had since then.
type ImpressionCounts = Callable[[Sequence[str], float], Mapping[str, int]]


@dataclass(frozen=True)
class Option:
    help: str
    default: Any = None
    form: OptionForm | None = None
    #: The inclusive bounds of a numeric option.
    minimum: float = 0
    maximum: float = float("inf")


class PageOptions(TypedDict, total=False):
    """The options of every list.

    Attributes:
        offset: The number of entries to skip, for pagination.
        cursor: The `next_cursor` of an earlier result, to continue that list with no repeat.
        reading: The `ReadOptions` for any file in the request.
        strict: Whether an unknown id raises an error instead of adding a note. The default is true
            for a single list and false for a batch.
    """

    offset: Annotated[int, Option("How many to skip, for a later page.", 0)]
    cursor: Annotated[
        str | None, Option("The `next_cursor` of an earlier list, to continue it.", form="cursor")
    ]
    reading: Annotated[Any, Option("The `ReadOptions` for any file given.", form="python")]
    strict: Annotated[
        bool, Option("Whether an unknown name is an error, not a note.", True, "python")
    ]


class ListOptions(PageOptions, total=False):
    """The options of every item list, in addition to `PageOptions`.

    Attributes:
        candidates: The only items that may be listed: ids or titles, a path or a frame.
        exclude: The items that are never listed, in the same forms.
        where: Conditions by item column, such as `{"year": {">=": 2000}}`.
        max_per: By item column, the maximum number of items that share one value.
        variety: The strength of the penalty on similar items, from 0 to 1.
        new_slots: The number of ranks near the top that are reserved for new items.
        rules: Boosts, pins and fatigue limits, such as `[{"pin": "Up", "rank": 1}]`.
        impression_counts: The function that fatigue rules query. Given user ids and a start time
            in Unix seconds, it returns by item id the highest impression count of any one user.
        displayed_items: The ids of the items that are displayed beside this list. They are
            excluded, and an unknown id is ignored.
    """

    candidates: Annotated[Any, Option("Choose only among these items.", form="items")]
    exclude: Annotated[Any, Option("Never list these items.", form="items")]
    where: Annotated[Mapping[str, Any], Option("Filter on a column of the items.", {}, "where")]
    max_per: Annotated[
        Mapping[str, int],
        Option("The most items that may share one value of a column.", {}, "limits"),
    ]
    variety: Annotated[
        float,
        Option("How much to avoid items that are alike, from 0 to 1. Try 0.5.", 0.0, maximum=1),
    ]
    new_slots: Annotated[int, Option("How many places near the top to keep for new items.", 0)]
    rules: Annotated[
        Sequence[Any], Option("Boost or pin items, or limit their impressions.", (), "rules")
    ]
    impression_counts: Annotated[
        ImpressionCounts | None, Option("The source of counts for fatigue rules.", form="python")
    ]
    displayed_items: Annotated[
        Sequence[str], Option("The ids of the items on the other shelves of a page.", (), "python")
    ]


class ScoredOptions(ListOptions, total=False):
    """The options of personalised lists, in addition to `ListOptions`.

    Attributes:
        explain: Whether to add a reason for each item.
        recent: A path or frame of events that are newer than the model. They are not stored.
        rank_by: "interest" for the probability of a choice, or "enjoyment" for the predicted
            rating.
    """

    explain: Annotated[bool, Option("Give a reason for each item.", False)]
    recent: Annotated[Any, Option("Ratings newer than the model. They are not saved.", form="rows")]
    rank_by: Annotated[
        Literal["interest", "enjoyment"] | None,
        Option("Order by the chance that they choose it, or by their predicted rating."),
    ]


class UserOptions(ScoredOptions, total=False):
    """The options of one user's list, in addition to `ScoredOptions`.

    Attributes:
        revisits: Whether the user's seen items may be listed.
        from_friends: Whether to list only items liked by the users whom the user follows.
    """

    revisits: Annotated[bool, Option("Allow items that they have had.", False)]
    from_friends: Annotated[bool, Option("Only what the people they follow liked.", False)]


class GroupOptions(ScoredOptions, total=False):
    """The options of a group's list, in addition to `ScoredOptions`.

    Attributes:
        strategy: A strategy's name or an instance. The default depends on the model.
        strategy_options: The options of the strategy.
        exclude_seen: Exclude the items seen by "any" member, by "all" members, or "none".
        weights: Weights by member, 1 by default; or "activeness".
        earlier: The group's earlier picks. Members whom they satisfied less get more weight.
    """

    strategy: Annotated[Any, Option("fair, acg, average, least-misery, ...", form="strategy")]
    strategy_options: Annotated[
        Mapping[str, Any], Option("Set an option of the strategy.", {}, "settings")
    ]
    exclude_seen: Annotated[
        ExcludeSeen | None,
        Option("Leave out what any member has had (blend's default), what all have, or nothing."),
    ]
    weights: Annotated[
        Mapping[Any, float] | Literal["activeness"] | None,
        Option("A member's weight, 1 unless given; or 'activeness'.", form="weights"),
    ]
    earlier: Annotated[
        Sequence[Any],
        Option("An earlier pick. Members whom it did not suit count for more.", (), "item names"),
    ]


class PickOptions(GroupOptions, total=False):
    """The options of a pick, which are those of `GroupOptions`."""


#: A pick and two runners-up.
DEFAULT_PICK_COUNT = 3


@cache
def get_declarations(options_class: type) -> dict[str, tuple[Any, Option]]:
    """Return the type and `Option` of each option of `options_class`, starting with `n`."""
    length_hint = Annotated[
        int,
        Option(
            "How many to list.",
            DEFAULT_PICK_COUNT if options_class is PickOptions else 10,
            minimum=1,
        ),
    ]
    hints = {"n": length_hint, **get_type_hints(options_class, include_extras=True)}
    return {name: cast(tuple[Any, Option], get_args(hint)) for name, hint in hints.items()}


@cache
def _collect_defaults(options_class: type) -> dict[str, Any]:
    return {
        name: option.default
        for name, (_, option) in get_declarations(options_class).items()
        if name != "n"
    }


def resolve_options[OptionsT: Mapping[str, Any]](
    options_class: type[OptionsT], n: int, overrides: Mapping[str, Any]
) -> OptionsT:
    """Validate `n` and `overrides`, and return all options with their defaults filled in."""
    declarations = get_declarations(cast(type, options_class))
    options = dict(_collect_defaults(cast(type, options_class)))
    _check_value("n", n, *declarations["n"])
    for name, value in overrides.items():
        if name not in options:
            raise TypeError(f"Unexpected keyword {name!r}.{format_suggestions(name, options)}")
        if value is not None and value is not options[name]:
            _check_value(name, value, *declarations[name])
            options[name] = value
    return cast(OptionsT, options)


def get_choices(hint: Any) -> tuple[str, ...]:
    """Return the values of the `Literal` in `hint`, which may be a union, or an empty tuple."""
    literals = (
        candidate for candidate in (hint, *get_args(hint)) if get_origin(candidate) is Literal
    )
    return get_args(next(literals, None))


def _check_value(name: str, value: Any, hint: Any, option: Option) -> None:
    if hint in (int, float):
        is_number = isinstance(value, Integral if hint is int else Real)
        if not (is_number and option.minimum <= value <= option.maximum):
            type_description = "a whole number" if hint is int else "a number"
            bounds = f"from {option.minimum:g} to {option.maximum:g}"
            bounds = f"of {option.minimum:g} or more" if option.maximum == float("inf") else bounds
            raise KithrecError(f"`{name}` must be {type_description} {bounds}, not {value!r}.")
    elif option.form in ("where", "limits", "settings", "weights"):
        if not isinstance(value, Mapping) and not (
            isinstance(value, str) and value in get_choices(hint)
        ):
            raise KithrecError(f"`{name}` takes a mapping, as in {{'name': 1}}, not {value!r}.")
    elif option.form is None and (choices := get_choices(hint)) and value not in choices:
        raise KithrecError(f"`{name}` is one of {', '.join(map(repr, choices))}, not {value!r}.")
