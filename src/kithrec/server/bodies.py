"""HTTP request bodies. Their option fields derive from `kithrec.recommender.requests`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    create_model,
    model_validator,
)

from kithrec.online.option_fields import Id, InlineIds, build_option_fields
from kithrec.online.scenarios.definition import ScenarioBody
from kithrec.recommender import requests
from kithrec.recommender.cursor import CHARACTERS_PER_ENTRY
from kithrec.recommender.requests import Guest, User, UserSpec
from kithrec.recommender.rules.boosts import EXACT_RANK_DEPTH
from kithrec.recommender.rules.schema import BoostRule, Rule, Text, count_conditions
from kithrec.server import limits

Length = Annotated[int, Field(ge=1, le=limits.MAX_N)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Described(Body):
    """With an `id`, a known user with additional ratings or friends. Without one, a guest.

    Items are given by id or by title.
    """

    id: Id | None = None
    name: Text | None = Field(None, description="The name of a guest")
    likes: InlineIds = []
    dislikes: InlineIds = []
    ratings: dict[Text, float] = Field({}, max_length=limits.MAX_INLINE_INTERACTIONS)
    friends: InlineIds = []


def to_user_spec(user: Id | Described | None) -> UserSpec:
    if not isinstance(user, Described):
        return user
    extras = user.model_dump(exclude={"id", "name"})
    return Guest(user.name, **extras) if user.id is None else User(user.id, **extras)


def _count_inline_interactions(user: Id | Described | None) -> int:
    if not isinstance(user, Described):
        return 0
    return sum(map(len, (user.likes, user.dislikes, user.ratings, user.friends)))


def check_limit(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise ValueError(f"{description} is over the limit of {limit:,}")


def check_inline_interactions(user: Id | Described | None) -> None:
    check_limit(
        _count_inline_interactions(user),
        limits.MAX_INLINE_INTERACTIONS,
        "likes, ratings and friends",
    )


def _estimate_rules_cost(rules: list[Rule], entry_count: int) -> float:
    """Return the cost of `rules`, mainly that of the depth from which boosts can lift an item."""
    cost, depth = len(rules) / 20, float(entry_count)
    for rule in rules:
        if isinstance(rule, BoostRule):
            cost += count_conditions(rule.boost) / 20
            depth = min(depth * max(rule.factor, 1), EXACT_RANK_DEPTH)
    return cost + max(0, depth - entry_count) / 100


#: The brackets keep the union's tags out of the field path of an error.
_ScenarioField = Annotated[
    Annotated[Text, Tag("[name]")] | Annotated[ScenarioBody, Tag("[definition]")],
    Discriminator(lambda value: "[name]" if isinstance(value, str) else "[definition]"),
]


class RequestBody(Body):
    option_names: ClassVar[frozenset[str]] = frozenset()
    scenario: _ScenarioField | None = Field(
        None, description="A stored scenario's name, or a definition to preview without recording"
    )
    variant: Text | None = Field(None, description="The variant to preview")
    if TYPE_CHECKING:
        n: int
        offset: int
        cursor: str | None

    @property
    def entry_count(self) -> int:
        """The number of entries that must be ranked, including those of earlier pages."""
        return self.n + self.offset + len(self.cursor or "") // CHARACTERS_PER_ENTRY

    def to_options(self) -> dict[str, Any]:
        """Return the keywords for `Recommender`. Over HTTP, an unknown id gives a note, not an
        error.
        """
        values = self.__dict__
        return {name: values[name] for name in self.model_fields_set & self.option_names} | {
            "strict": False
        }

    def estimate_cost(self) -> float:
        """Return the estimated cost, where a list with default options costs about 1."""
        cost = 1 + self.entry_count / 100
        for name in self.model_fields_set & self.option_names:
            value = self.__dict__[name]
            if name == "rules":
                cost += _estimate_rules_cost(value, self.entry_count)
            elif name == "where" and value:
                cost += 2 * count_conditions(value)
            elif isinstance(value, list | dict):
                cost += len(value) / 500 if isinstance(value, list) else 2 * len(value)
            elif name not in ("n", "offset", "cursor") and value:
                cost *= 3
        return cost


def add_option_fields[BodyT: RequestBody](
    options_class: type,
) -> Callable[[type[BodyT]], type[BodyT]]:
    """Return a class decorator that adds a field for each option of `options_class`."""
    fields = build_option_fields(options_class)

    def extend_body(base: type[BodyT]) -> type[BodyT]:
        body = create_model(base.__name__, __base__=base, **fields)
        body.option_names = frozenset(fields)
        return body

    return extend_body


class _SingleUserBody(RequestBody):
    if TYPE_CHECKING:
        user: Id | Described | None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        check_inline_interactions(self.user)
        return self

    def estimate_cost(self) -> float:
        return super().estimate_cost() + _count_inline_interactions(self.user) / 10


@add_option_fields(requests.UserOptions)
class PersonBody(_SingleUserBody):
    user: Id | Described


@add_option_fields(requests.PageOptions)
class PeopleBody(_SingleUserBody):
    user: Id | Described


@add_option_fields(requests.ListOptions)
class TrendingBody(_SingleUserBody):
    user: Id | Described | None = Field(None, description="Exclude this user's seen items")


@add_option_fields(requests.ListOptions)
class SimilarBody(TrendingBody):
    item: Id = Field(description="An id or a title")


@add_option_fields(requests.PageOptions)
class AudienceBody(RequestBody):
    item: Id = Field(description="An id or a title")
    friends_of: Id | None = Field(None, description="List only users whom this user follows")


class GroupRequestBody(RequestBody):
    members: list[Id | Described] | None = Field(None, min_length=1, max_length=limits.MAX_MEMBERS)
    group: Id | None = Field(None, description="A known group, whose history is then used")
    if TYPE_CHECKING:
        earlier: list[Id]
        candidates: list[Id] | None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        check_limit(
            self._count_interactions(),
            limits.MAX_INLINE_INTERACTIONS,
            "likes, ratings, friends and earlier picks",
        )
        self.check_size(len(self.members or ()))
        return self

    def check_size(self, member_count: int) -> None:
        check_limit(
            member_count * self.entry_count,
            limits.MAX_MEMBER_RANKS,
            "members times n and offset",
        )
        items = len(self.candidates or ()) + len(self.earlier)
        check_limit(member_count * items, limits.MAX_SCORE_CELLS, "members times candidates")

    def estimate_group_cost(self, member_count: int) -> float:
        return (2 + member_count) * self.estimate_cost() + self._count_interactions() / 10

    def _count_interactions(self) -> int:
        return len(self.earlier) + sum(map(_count_inline_interactions, self.members or ()))


@add_option_fields(requests.GroupOptions)
class GroupBody(GroupRequestBody):
    pass


@add_option_fields(requests.PickOptions)
class PickBody(GroupRequestBody):
    pass
