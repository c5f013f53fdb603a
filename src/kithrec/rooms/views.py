"""The view of a room for each role. No other room state is sent to clients.

The names of the pydantic models and their fields appear in the OpenAPI schema.
"""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from kithrec.data.dataset import Dataset
from kithrec.rooms.room import MAX_VETOES, Filters, Room, ShortlistEntry, VotingRound
from kithrec.rooms.shortlist import can_filter

Role = Literal["host", "member", "guest", "invited"]
MAX_ROUNDS_SHOWN, MAX_CATEGORIES = 10, 60


class Principal(NamedTuple):
    """The identity that a room key authenticates."""

    role: Role
    #: The participant id. It is empty for the host and for the invitation key.
    participant_id: str = ""


class ShownChoice(BaseModel):
    item: str
    title: str
    facts: list[str]
    reason: str
    votes: int
    has_my_vote: bool
    my_stars: float | None


class ShownPerson(BaseModel):
    person: str
    name: str
    is_guest: bool
    is_coming: bool | None
    has_voted: bool


class ShownEvening(BaseModel):
    item: str
    title: str
    facts: list[str]
    date: str
    my_stars: float | None


class Me(BaseModel):
    name: str
    is_coming: bool | None
    vetoes_left: int


class Offered(BaseModel):
    """The filters that the catalogue supports."""

    year: bool
    runtime: bool
    categories: list[str]


class View(BaseModel):
    name: str
    role: Role
    is_open: bool
    credit: str | None
    me: Me | None = None
    people: list[ShownPerson] = []
    filters: Filters | None = None
    offered: Offered | None = None
    shortlist: list[ShownChoice] = []
    #: Past rounds, latest first. If the vote is closed, the first is the current round.
    evenings: list[ShownEvening] = []
    to_rate: ShownEvening | None = None


def build_view(room: Room, principal: Principal, data: Dataset) -> View:
    """Return the parts of `room` that `principal` is allowed to see."""
    view = View(
        name=room.name, role=principal.role, is_open=room.is_open, credit=data.reading.background
    )
    if principal.role == "invited":
        return view
    participant_id, viewer, vote_counts = (
        principal.participant_id,
        room.people.get(principal.participant_id),
        room.vote_counts,
    )

    def build_entry_view(entry: ShortlistEntry) -> ShownChoice:
        stars = entry.expected.get(participant_id)
        return ShownChoice(
            **entry.model_dump(include={"item", "title", "facts", "reason"}),
            votes=vote_counts[entry.item],
            has_my_vote=viewer is not None
            and bool(viewer.is_coming)
            and entry.item in viewer.votes,
            my_stars=None if stars is None else round(2 * stars) / 2,
        )

    def build_round_view(voting_round: VotingRound) -> ShownEvening:
        item_fields = voting_round.choice.model_dump(include={"item", "title", "facts"})
        return ShownEvening(
            **item_fields, date=voting_round.date, my_stars=voting_round.stars.get(participant_id)
        )

    view.filters, view.shortlist = room.filters, [*map(build_entry_view, room.shortlist)]
    view.people = [
        ShownPerson(
            person=other_id,
            name=participant.name,
            is_guest=participant.is_guest,
            is_coming=participant.is_coming,
            has_voted=bool(participant.votes),
        )
        for other_id, participant in room.people.items()
    ]
    # A guest sees only the current round.
    round_count = int(not room.is_open) if principal.role == "guest" else MAX_ROUNDS_SHOWN
    view.evenings = [*map(build_round_view, room.evenings[::-1][:round_count])]
    if viewer is not None:
        view.me = Me(
            name=viewer.name, is_coming=viewer.is_coming, vetoes_left=MAX_VETOES - viewer.vetoes
        )
        if attended_round := room.find_round_to_rate(participant_id):
            view.to_rate = build_round_view(attended_round)
    else:
        catalogue = data.catalogue
        view.offered = Offered(
            year=can_filter(catalogue, "year"),
            runtime=can_filter(catalogue, "runtime"),
            categories=catalogue.common_categories[:MAX_CATEGORIES],
        )
    return view
