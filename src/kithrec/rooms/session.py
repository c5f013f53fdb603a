"""The operations that a room key authorises. Each update returns the caller's new view."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any, get_args

from kithrec.data.items.namesakes import describe_namesake
from kithrec.data.items.titles import to_display_title
from kithrec.errors import KithrecError, format_examples
from kithrec.io.cells import to_id
from kithrec.models.reasons import MIN_SUPPORT
from kithrec.online.live import Live
from kithrec.rooms.repository import authenticate_key, edit_room, format_key
from kithrec.rooms.room import Filters, Room, generate_secret
from kithrec.rooms.shortlist import convert_stars_to_event, refresh_shortlist
from kithrec.rooms.views import Principal, Role, View, build_view

ALL_ROLES: tuple[Role, ...] = get_args(Role)
VOTER_ROLES: tuple[Role, ...] = ("member", "guest")
HOST_ROLES: tuple[Role, ...] = ("host",)
MAX_TITLE_OPTIONS = 12


@dataclass(frozen=True)
class RoomSession:
    """Operations on one room, authenticated by `key` on every call."""

    live: Live
    key: str

    def get_view(self) -> View:
        room, principal = authenticate_key(self.live.store, self.key, ALL_ROLES)
        if room.is_stale and room.is_open:
            return self._update_room(ALL_ROLES, lambda room, caller_id: None)
        return build_view(room, principal, self.live.current.data)

    def set_attendance(self, is_coming: bool, participant_id: str | None = None) -> View:
        """Set the caller's attendance. The host may set that of `participant_id`."""
        roles = VOTER_ROLES if participant_id is None else HOST_ROLES
        return self._update_room(
            roles,
            lambda room, caller_id: room.set_attendance(participant_id or caller_id, is_coming),
        )

    def set_vote(self, item: str, is_for: bool) -> View:
        return self._update_room(
            VOTER_ROLES, lambda room, caller_id: room.set_vote(caller_id, item, is_for)
        )

    def veto_item(self, item: str) -> View:
        return self._update_room(
            VOTER_ROLES, lambda room, caller_id: room.veto_item(caller_id, item)
        )

    def mark_seen(self, item: str) -> View:
        room, principal = authenticate_key(self.live.store, self.key, VOTER_ROLES)
        if not (participant := room.require_voter(principal.participant_id, item)).is_guest:
            self._record_events([participant.name], item, {"kind": "seen"})
        return self._update_room(
            VOTER_ROLES, lambda room, caller_id: room.reject_item(caller_id, item)
        )

    def rate_item(self, item: str, stars: float) -> View:
        def set_rating(room: Room, caller_id: str) -> None:
            if (
                voting_round := room.find_round_to_rate(caller_id)
            ) is None or voting_round.choice.item != item:
                raise KithrecError("You can rate only the pick of your latest evening.")
            voting_round.stars[caller_id] = stars

        room, principal = authenticate_key(self.live.store, self.key, ("member",))
        set_rating(room, principal.participant_id)
        self._record_events(
            [room.people[principal.participant_id].name],
            item,
            convert_stars_to_event(stars, self.live.current.data.scale),
        )
        return self._update_room(("member",), set_rating)

    def search_titles(self, query: str) -> list[dict[str, str]]:
        """Return the items that match `query` and that enough users like to be shown to a guest.

        Listing an item with very few likes would reveal a member's history.
        """
        authenticate_key(self.live.store, self.key, ("invited",))
        matches = self.live.current.search_items(query, 4 * MAX_TITLE_OPTIONS).rows()
        popular_matches = [
            (item, [item, *title][-1] or item)
            for item, *title in matches
            if self._has_enough_likes(item)
        ]
        # A guest types titles, so "300" must list the film before the item that has this id.
        popular_matches.sort(
            key=lambda match: match[0] == query.strip() and match[0] not in match[1]
        )
        options = []
        for item, title in popular_matches[:MAX_TITLE_OPTIONS]:
            detail = describe_namesake(self.live.current.data, item)
            options.append(
                {"item": item, "title": to_display_title(title) + f" · {detail}" * bool(detail)}
            )
        return options

    def add_guest(self, name: str, likes: list[str]) -> str:
        """Add a guest called `name`, and return the guest's own key."""
        with edit_room(self.live.store, self.key, ("invited",)) as (room, _):
            if unknown := [item for item in likes if not self._has_enough_likes(item)]:
                raise KithrecError(
                    f"Choose from the titles that are offered, not {format_examples(unknown)}."
                )
            participant_id = room.admit_guest(
                " ".join(to_id(name).split()), list(dict.fromkeys(likes))
            )
        return format_key(room, room.people[participant_id].secret)

    def list_keys(self) -> dict[str | None, str]:
        """Return each member's key by participant id, and the invitation key under None."""
        room, _ = authenticate_key(self.live.store, self.key, HOST_ROLES)
        secrets: dict[str | None, str] = {None: room.guests_secret}
        secrets |= {
            participant_id: participant.secret
            for participant_id, participant in room.people.items()
            if not participant.is_guest
        }
        return {
            participant_id: format_key(room, secret) for participant_id, secret in secrets.items()
        }

    def revoke_key(self, participant_id: str | None) -> View:
        """Rotate a member's key, or remove a guest. If `participant_id` is None, rotate the
        invitation key."""

        def rotate_secret(room: Room, caller_id: str) -> None:
            if participant_id is None:
                room.guests_secret = generate_secret()
            elif room.get_participant(participant_id).is_guest:
                room.remove_participant(participant_id)
            else:
                room.people[participant_id].secret = generate_secret()

        return self._update_room(HOST_ROLES, rotate_secret)

    def set_filters(self, filters: Filters) -> View:
        authenticate_key(self.live.store, self.key, HOST_ROLES)
        if unknown := set(filters.without) - set(self.live.current.data.catalogue.category_names):
            raise KithrecError(f"There is no category {format_examples(sorted(unknown))}.")
        return self._update_room(HOST_ROLES, lambda room, caller_id: room.set_filters(filters))

    def close_vote(self) -> View:
        return self._update_room(
            HOST_ROLES, lambda room, caller_id: room.close_vote(date.today().isoformat())
        )

    def reopen_vote(self) -> View:
        return self._update_room(HOST_ROLES, lambda room, caller_id: room.reopen_vote())

    def start_round(self) -> View:
        """Record the last winner as seen by attendees who did not rate it, and start a new round.

        This is not done in `close_vote`, because a closed vote can be reopened.
        """
        room, _ = authenticate_key(self.live.store, self.key, HOST_ROLES)
        for voting_round in room.evenings[-1:] * (not room.is_open):
            unrated_users = [
                room.people[member_id].name
                for member_id, stars in voting_round.stars.items()
                if stars is None
            ]
            self._record_events(unrated_users, voting_round.choice.item, {"kind": "seen"})
        return self._update_room(HOST_ROLES, lambda room, caller_id: room.start_round())

    def _update_room(
        self, roles: tuple[Role, ...], apply_update: Callable[[Room, str], None]
    ) -> View:
        principal: Principal
        with edit_room(self.live.store, self.key, roles) as (room, principal):
            apply_update(room, principal.participant_id)
            if room.is_stale and room.is_open:
                refresh_shortlist(room, self.live.current)
        return build_view(room, principal, self.live.current.data)

    def _record_events(self, users: list[str], item: str, fields: dict[str, Any]) -> None:
        """Write one event on `item` for each of `users`.

        Calling this inside a room update would deadlock on the store's write lock.
        """
        if users:
            self.live.add_events({"user": user, "item": item, **fields} for user in users)

    def _has_enough_likes(self, item: str) -> bool:
        data = self.live.current.data
        return bool(data.like_counts[data.items.get_index(item)] >= MIN_SUPPORT)
