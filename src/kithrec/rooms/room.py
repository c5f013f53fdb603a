"""The state of a room, which the store persists as JSON, and the rules of a voting round.

The models' field names are stored, so renaming one requires a migration. Error messages are
displayed on the participants' pages.
"""

import secrets
from collections import Counter
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from kithrec.errors import KithrecError, format_examples

MAX_MEMBERS, MAX_GUESTS = 60, 20
MAX_VETOES = 3
#: The maximum number of rejected items per round, and of rounds stored per room.
MAX_REJECTED_ITEMS, MAX_STORED_ROUNDS = 500, 500
Year = Annotated[int, Field(ge=0, le=3000)]


def generate_secret() -> str:
    return secrets.token_urlsafe(16)


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    year_from: Year | None = None
    year_to: Year | None = None
    most_minutes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    without: Annotated[list[str], Field(max_length=50)] = []
    #: Whether to allow items that some, but not all, attendees have seen.
    repeats: bool = False


class Participant(BaseModel):
    """A member or a guest of a room."""

    #: The display name. For a member, it is the user id.
    name: str
    secret: str = Field(default_factory=generate_secret)
    #: Whether they attend this round, or None if they have not answered.
    is_coming: bool | None = None
    #: The liked item ids that describe a guest. None for a member.
    likes: list[str] | None = None
    votes: list[str] = []
    #: The number of vetoes used in this round. The vetoed items are not linked to the participant.
    vetoes: int = 0

    @property
    def is_guest(self) -> bool:
        return self.likes is not None


class ShortlistEntry(BaseModel):
    """An item on the shortlist."""

    item: str
    title: str
    facts: list[str]
    reason: str
    #: The predicted rating, out of five stars, by participant id.
    expected: dict[str, float] = {}


class VotingRound(BaseModel):
    """A closed voting round and its winning item."""

    choice: ShortlistEntry
    date: str
    #: The rating of each attending member by participant id, or None if they have not rated.
    stars: dict[str, float | None]


class Room(BaseModel):
    id: str
    name: str
    host_secret: str = Field(default_factory=generate_secret)
    #: The secret of the invitation key, which allows joining as a guest.
    guests_secret: str = Field(default_factory=generate_secret)
    #: The participants, by a random id that reveals nothing about them.
    people: dict[str, Participant] = {}
    filters: Filters = Filters()
    shortlist: list[ShortlistEntry] = []
    #: Whether the shortlist must be recomputed before it is displayed.
    is_stale: bool = True
    #: The items that were vetoed or marked as seen. The two are not distinguished, for privacy.
    turned_down: list[str] = []
    is_open: bool = True
    evenings: list[VotingRound] = []

    @property
    def attendees(self) -> dict[str, Participant]:
        return {
            participant_id: participant
            for participant_id, participant in self.people.items()
            if participant.is_coming
        }

    @property
    def vote_counts(self) -> Counter[str]:
        return Counter(
            item for participant in self.attendees.values() for item in participant.votes
        )

    def get_participant(self, participant_id: str) -> Participant:
        if participant_id not in self.people:
            raise KithrecError("That person is no longer in the room.")
        return self.people[participant_id]

    def add_participant(self, participant: Participant) -> str:
        self.people[participant_id := secrets.token_hex(6)] = participant
        self.is_stale = True
        return participant_id

    def set_members(self, names: list[str]) -> None:
        """Make `names` the members of the room. Existing members keep their secrets."""
        if len(set(names)) > MAX_MEMBERS:
            raise KithrecError(f"A room holds {MAX_MEMBERS} members, not {len(set(names)):,}.")
        members = {
            participant.name: participant_id
            for participant_id, participant in self.people.items()
            if not participant.is_guest
        }
        for name in members.keys() - set(names):
            self.remove_participant(members[name])
        for name in sorted(set(names) - members.keys()):
            self.add_participant(Participant(name=name))

    def remove_participant(self, participant_id: str) -> None:
        del self.people[participant_id]
        for voting_round in self.evenings:
            voting_round.stars.pop(participant_id, None)
        for entry in (*self.shortlist, *(voting_round.choice for voting_round in self.evenings)):
            entry.expected.pop(participant_id, None)
        self.is_stale = True

    def admit_guest(self, name: str, likes: list[str]) -> str:
        self._require_open()
        if sum(participant.is_guest for participant in self.people.values()) >= MAX_GUESTS:
            raise KithrecError(f"The room has its limit of {MAX_GUESTS} guests.")
        if not name or any(
            participant.name.casefold() == name.casefold() for participant in self.people.values()
        ):
            raise KithrecError(
                f"Give another name: {format_examples([name])} is taken."
                if name
                else "Give a name."
            )
        return self.add_participant(Participant(name=name, likes=likes, is_coming=True))

    def set_attendance(self, participant_id: str, is_coming: bool) -> None:
        self._require_open()
        participant = self.get_participant(participant_id)
        self.is_stale |= bool(participant.is_coming) != is_coming
        participant.is_coming = is_coming

    def set_filters(self, filters: Filters) -> None:
        self._require_open()
        self.filters, self.is_stale = filters, True

    def set_vote(self, participant_id: str, item: str, is_for: bool) -> None:
        participant = self.require_voter(participant_id, item)
        participant.votes = [
            voted_item for voted_item in participant.votes if voted_item != item
        ] + [item] * is_for

    def veto_item(self, participant_id: str, item: str) -> None:
        participant = self.require_voter(participant_id, item)
        if participant.vetoes >= MAX_VETOES:
            raise KithrecError(f"You have used your {MAX_VETOES} vetoes for this evening.")
        self.reject_item(participant_id, item)
        participant.vetoes += 1

    def reject_item(self, participant_id: str, item: str) -> None:
        self.require_voter(participant_id, item)
        if len(self.turned_down) >= MAX_REJECTED_ITEMS:
            raise KithrecError(f"This evening has turned down {MAX_REJECTED_ITEMS} titles already.")
        self.turned_down, self.is_stale = [*self.turned_down, item], True

    def require_voter(self, participant_id: str, item: str) -> Participant:
        """Return the participant, after checking that they may vote on `item`."""
        self._require_open()
        if not self.get_participant(participant_id).is_coming:
            raise KithrecError("Say that you are coming first.")
        if all(entry.item != item for entry in self.shortlist):
            raise KithrecError("That title has just left the shortlist.")
        return self.people[participant_id]

    def close_vote(self, date: str) -> None:
        """End the round. The item with most votes wins; ties go to the highest predicted rating."""
        self._require_open()
        if not self.shortlist:
            raise KithrecError("There is no shortlist to choose from.")
        vote_counts = self.vote_counts
        winner = max(
            self.shortlist,
            key=lambda entry: (vote_counts[entry.item], sum(entry.expected.values())),
        )
        stars = {
            participant_id: None
            for participant_id, participant in self.attendees.items()
            if not participant.is_guest
        }
        voting_round = VotingRound(choice=winner, date=date, stars=dict(stars))
        self.evenings, self.is_open = [*self.evenings, voting_round][-MAX_STORED_ROUNDS:], False

    def reopen_vote(self) -> None:
        """Undo `close_vote`, unless a member has already rated the winning item."""
        self._require_closed()
        if any(self.evenings[-1].stars.values()):
            raise KithrecError("Someone has rated this pick already, so the vote stays closed.")
        self.evenings, self.is_open, self.is_stale = self.evenings[:-1], True, True

    def start_round(self) -> None:
        """Start a new round: remove the guests, and reset attendance, votes and vetoes."""
        self._require_closed()
        for participant_id, participant in list(self.people.items()):
            participant.is_coming, participant.votes, participant.vetoes = None, [], 0
            if participant.is_guest:
                self.remove_participant(participant_id)
        self.shortlist, self.turned_down, self.is_open, self.is_stale = [], [], True, True

    def find_round_to_rate(self, participant_id: str) -> VotingRound | None:
        """Return the latest round that `participant_id` attended as a member, if any."""
        return next(
            (
                voting_round
                for voting_round in reversed(self.evenings)
                if participant_id in voting_round.stars
            ),
            None,
        )

    def _require_open(self) -> None:
        if not self.is_open:
            raise KithrecError("The vote is closed.")

    def _require_closed(self) -> None:
        if self.is_open:
            raise KithrecError("The vote is still open.")
