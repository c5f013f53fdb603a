"""The schema of each input table, with the accepted names of its columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


def normalise_name(name: str) -> str:
    """Normalise a column name: `User ID`, `userId` and `user_id:token` become `userid`."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    name = re.sub(r":(token|float)(_seq)?$|\s*[(\[\u3010].*[)\]\u3011]$", "", name)
    return re.sub(r"[\W_]+", "", name)


def _build_id_names(entities: str, codes: str = "") -> tuple[str, ...]:
    """Return the id column names for `entities`, by priority: ids, then `codes`, then names."""

    def append_suffixes(*suffixes: str) -> list[str]:
        return [entity + suffix for suffix in suffixes for entity in entities.split()]

    ids = append_suffixes("id", "", "uuid", "key", "no", "number", "code", "ids", "s")
    return (*ids, *codes.split(), *append_suffixes("name", "title"))


def _split_names(words: str) -> tuple[str, ...]:
    return tuple(words.split())


_USER = (
    *_build_id_names(
        "user customer member person reviewer visitor client account profile reader rater", "uid"
    ),
    *_split_names("email login"),
)
_ITEM = _build_id_names(
    "item movie film product artist book song track game business restaurant place venue "
    "article recipe anime album show video service",
    "iid sku parentasin asin isbn isbn13 isbn10 ean upc gtin imdbid tconst const",
)
_ITEM_IDS = tuple(name for name in _ITEM if name.endswith("id") and name != "imdbid")
_GROUP = (*_build_id_names("group team household family party club"), "gid")
WHOLE_COUNT_NAMES = _split_names("count counts plays playcount quantity qty purchases clicks views")
#: These are counts only if they hold plain numbers, and not durations such as 01:30:00.
PLAY_TIME_NAMES = (
    *_split_names(
        "hours hoursplayed minutesplayed secondsplayed timeplayed playtime playtimeforever"
    ),
    *_split_names("playtimehours playtimeminutes hourswatched minuteswatched watchtime listentime"),
)
COUNT_NAMES = (*WHOLE_COUNT_NAMES, "weight", *PLAY_TIME_NAMES)
RATING_NAMES = (
    *_split_names(
        "rating ratings stars star starrating bookrating userrating movierating myrating"
    ),
    *_split_names("yourrating ratingvalue score overall rate grade vote preference liked"),
)
_RATING = (*RATING_NAMES, *WHOLE_COUNT_NAMES, "weight", "value")
_KIND = (
    *_split_names("kind eventkind eventtype feedbacktype interactiontype actiontype behaviortype"),
    *_split_names("behaviourtype event action behavior behaviour exclusiveshelf"),
)
_TIME = (
    *_split_names(
        "timestamp time datetime ratedat ratedon ratingdate daterated updatedat createdat"
    ),
    *_split_names("date ts unixreviewtime reviewtime reviewdate eventtime watchedat created when"),
    *_split_names("eventtimestamp derivedtstamp collectortstamp eventdate"),
)
_TRUSTER = (*_build_id_names("trustor truster source follower from fromuser fromnode src"), *_USER)
_TRUSTEE = _build_id_names(
    "friend frienduser trustee target followee followed following to touser tonode dst"
)


@dataclass(frozen=True)
class Schema:
    """The roles that the columns of one type of table can have."""

    table_name: str
    #: The accepted names of each role, by priority. Roles are in the column order of a file without
    #: a header.
    roles: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...]
    keeps_other_columns: bool = False
    #: The number of roles that a file without a header can have, or None for all.
    positional_role_count: int | None = None
    #: The role whose cells may each hold a list of users.
    user_list_role: str | None = None
    #: Roles, with their column names, whose presence shows that the file is for another request.
    rejected_roles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def positional_roles(self) -> list[str]:
        """The roles of a file without a header, in column order."""
        return list(self.roles)[: self.positional_role_count]

    def get_positional_roles(self, width: int) -> list[str]:
        """Return the roles of a file without a header that has `width` columns."""
        return list(self.required if width <= len(self.required) else self.positional_roles)[:width]

    def match_columns(
        self, names: Sequence[str], explicit_names: Mapping[str, str]
    ) -> dict[str, int]:
        """Return the index in `names` of each role found. `explicit_names` take priority."""
        simplified_names = [normalise_name(name) for name in names]
        positions = {
            role: simplified_names.index(normalise_name(name))
            for role, name in explicit_names.items()
            if role in self.roles
            and not name.isdecimal()
            and normalise_name(name) in filter(None, simplified_names)
        }
        for role, synonyms in self.roles.items():
            if role in positions or explicit_names.get(role) == "":
                continue
            unassigned = {
                name: index
                for index, name in enumerate(simplified_names)
                if index not in positions.values()
            }
            best_name = next((name for name in synonyms if name in unassigned), None)
            if best_name is not None:
                positions[role] = unassigned[best_name]
        return positions


_EVENT = {
    "item": (*_ITEM, "title"),
    "rating": _RATING,
    "time": _TIME,
    "kind": _KIND,
    "id": ("eventid", "id"),
}
RATINGS = Schema("ratings", {"user": _USER, **_EVENT}, ("user", "item"), positional_role_count=4)
LINKS = Schema(
    "links",
    {
        "user": (*_TRUSTER, *_split_names("user1 userid1 user1id usera useraid person1 persona")),
        "friend": (
            *_TRUSTEE,
            *_split_names(
                "follows trusts knows user2 userid2 user2id userb userbid person2 personb"
            ),
        ),
        "weight": _split_names("weight trust trustvalue strength value sign rating"),
    },
    ("user", "friend"),
    user_list_role="friend",
)
ITEMS = Schema(
    "items",
    {
        "item": (*_ITEM_IDS, "item", "id", *_ITEM, "title", "name"),
        "title": ("title", "name", *(name for name in _ITEM if name.endswith(("title", "name")))),
        "category": _split_names(
            "category categories genre genres categoryname categoryid class tags"
        ),
    },
    ("item",),
    keeps_other_columns=True,
)
GROUPS = Schema(
    "groups",
    {"group": _GROUP, "user": _USER, "weight": ("weight",)},
    ("group", "user"),
    positional_role_count=2,
    user_list_role="user",
)
GROUP_HISTORY = Schema(
    "group-history", {"group": _GROUP, **_EVENT}, ("group", "item"), positional_role_count=4
)
_OWNERS = {"user": _USER, "group": _GROUP}
LISTS = Schema("lists", {**_OWNERS, "item": _ITEM, "rank": ("rank", "position")}, ("item", "rank"))
ANSWERS = Schema(
    "answers",
    {"user": _USER, "item": _ITEM, "gain": ("gain",), "group": _GROUP},
    ("user", "item"),
    positional_role_count=3,
)
USERS = Schema("users", {"user": (*_USER, "id", "name")}, ("user",))


def build_item_list_schema(table_name: str, owner: str) -> Schema:
    """Return the schema of a list of items, either global or per `owner` (user or group)."""
    owners = dict(_OWNERS)
    roles = {owner: owners.pop(owner), "item": (*_ITEM, "id", "title")}
    return Schema(table_name, roles, ("item",), rejected_roles=owners)
