"""Selection of a room's shortlist with `pick`, and conversion between stars and ratings."""

import re
from typing import Any

import numpy as np

from kithrec.data.dataset import Dataset
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.items.titles import to_display_title
from kithrec.data.scale import Scale
from kithrec.recommender.facade import Recommender
from kithrec.recommender.requests import Guest, PickOptions
from kithrec.rooms.room import Room, ShortlistEntry

SHORTLIST_LENGTH = 5
#: The `variety` option, which keeps the shortlisted items from being too similar.
VARIETY = 0.3
#: The number of past winners that are passed as `earlier`, for fairness across rounds.
FAIRNESS_ROUND_COUNT = 8
MAX_STARS = 5
#: The share of likes is displayed only for items with this many users, for privacy.
MIN_USERS_FOR_LIKE_SHARE = 30


def refresh_shortlist(room: Room, model: Recommender) -> None:
    """Recompute `room.shortlist`.

    Items with votes are retained while they pass the filters. After a rejection only that item is
    replaced; after a change of attendees or filters, all items without votes are.
    """
    current_items = [entry.item for entry in room.shortlist]
    has_rejection = any(item in room.turned_down for item in current_items)
    retained_items = [item for item in current_items if has_rejection or room.vote_counts[item]]
    retained_entries = {
        entry.item: entry
        for entry in _pick_entries(room, model, SHORTLIST_LENGTH, candidates=retained_items)
    }
    new_entries = _pick_entries(
        room, model, SHORTLIST_LENGTH - len(retained_entries), exclude=list(retained_entries)
    )
    slots = [
        retained_entries.get(item) or (new_entries.pop(0) if new_entries else None)
        for item in current_items
    ]
    room.shortlist, room.is_stale = [*filter(None, slots), *new_entries], False
    listed_items = {entry.item for entry in room.shortlist}
    for participant in room.people.values():
        participant.votes = [item for item in participant.votes if item in listed_items]


def _pick_entries(
    room: Room,
    model: Recommender,
    n: int,
    candidates: list[str] | None = None,
    exclude: list[str] | None = None,
) -> list[ShortlistEntry]:
    attendees, data = room.attendees, model.data
    if n == 0 or candidates == [] or not attendees:
        return []
    winners = (voting_round.choice.item for voting_round in room.evenings)
    aliases = data.catalogue.alias_indices
    earlier = [item for item in winners if item in data.items or item in aliases]
    options: PickOptions = {
        "candidates": candidates,
        "exclude": [*room.turned_down, *earlier, *(exclude or ())],
        "where": _build_conditions(room, data.catalogue),
        "exclude_seen": "all" if room.filters.repeats else "any",
        "earlier": earlier[-FAIRNESS_ROUND_COUNT:],
        "variety": 0 if candidates else VARIETY,
        "explain": True,
        "strict": False,
    }
    members = [
        Guest(name=participant.name, likes=participant.likes)
        if participant.likes is not None
        else participant.name
        for participant in attendees.values()
    ]
    picks = model.pick_list(members, n, **options)
    participant_ids = {
        participant.name: participant_id for participant_id, participant in attendees.items()
    }
    names = [
        name if name in participant_ids else name.removesuffix(" (guest)")
        for name in picks.users.names
    ]
    entries = []
    for column_index, entry in enumerate(picks.to_records()):
        expected = {}
        if picks.member_ratings is not None:
            stars = to_stars(picks.member_ratings[:, column_index], data.scale).tolist()
            expected = {
                participant_ids[name]: round(rating, 2)
                for name, rating in zip(names, stars, strict=True)
            }
        if (index := data.items.get_index(entry["item"])) >= 0:
            title, attributes = (
                to_display_title(entry["title"] or entry["item"]),
                _format_attributes(data.catalogue, index),
            )
            entries.append(
                ShortlistEntry(
                    item=entry["item"],
                    title=title,
                    facts=attributes,
                    reason=entry["reason"] + _format_popularity_reason(data, index),
                    expected=expected,
                )
            )
    return entries


def _build_conditions(room: Room, catalogue: Catalogue) -> dict[str, Any]:
    filters = room.filters
    conditions: dict[str, dict[str, Any]] = {
        "year": {">=": filters.year_from, "<=": filters.year_to},
        "runtime": {"<=": filters.most_minutes},
        "category": {"!=": filters.without or None},
    }
    active_conditions = {
        column: {relation: value for relation, value in relations.items() if value is not None}
        for column, relations in conditions.items()
    }
    return {
        column: relations
        for column, relations in active_conditions.items()
        if relations and can_filter(catalogue, column)
    }


def can_filter(catalogue: Catalogue, column: str) -> bool:
    """Return whether `column` exists and, unless it is the category, is mostly numbers."""
    if catalogue.find_column(column) is None:
        return False
    attribute = catalogue.get_attribute(column)
    return column == "category" or (
        attribute.kind == "number" and float(attribute.mark_missing("<").mean()) < 0.5
    )


def _format_attributes(catalogue: Catalogue, item: int) -> list[str]:
    def get_cell(column: str) -> str:
        name = catalogue.find_column(column)
        return (name and catalogue.columns[name][item]) or ""

    year = "" if re.search(r"\(\d{4}\)", get_cell("title")) else get_cell("year")
    minutes = (
        f"{get_cell('runtime')} min" if get_cell("runtime").isdecimal() else get_cell("runtime")
    )
    attributes = [year, get_cell("author"), minutes, ", ".join(get_cell("category").split("|")[:4])]
    return [attribute[:200] for attribute in attributes if attribute]


def _format_popularity_reason(data: Dataset, item: int) -> str:
    user_count = data.item_counts[item]
    if user_count < MIN_USERS_FOR_LIKE_SHARE or not data.has_ratings:
        return ""
    return f". Of {user_count:,} people, {data.like_counts[item] / user_count:.0%} liked it"


def to_stars(ratings: Any, scale: Scale) -> Any:
    return MAX_STARS * scale.compute_fractions_of_max(scale.normalise_ratings(np.asarray(ratings)))


def convert_stars_to_event(stars: float, scale: Scale) -> dict[str, Any]:
    """Return the event fields that express a rating of `stars` on `scale`."""
    if scale.feedback != "ratings":
        return {"kind": "like" if stars >= 4 else "dislike" if stars <= 2 else "seen"}
    floor = float(scale.compute_fractions_of_max(np.zeros(1))[0])
    share = np.clip([(stars / MAX_STARS - floor) / (1 - floor)], 0, 1)
    return {
        "rating": float(np.clip(scale.restore_ratings(share).round(4), scale.low, scale.high)[0])
    }
