"""The methods of `Client` that request lists."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from kithrec.client.options import GroupRequest, ListRequest, PeopleRequest, UserRequest
from kithrec.client.session import Session, parse_reply
from kithrec.recommender.requests import UserSpec
from kithrec.replies.lists import (
    AudienceReply,
    GroupReply,
    PeopleReply,
    PersonReply,
    PickReply,
    SimilarReply,
    TrendingReply,
)
from kithrec.replies.pages import PageReply


class ListMethods(Session):
    def recommend_items(self, user: UserSpec, **options: Unpack[UserRequest]) -> PersonReply:
        """Request one user's list.

        Args:
            user: A user's id, a `Guest` or a `User`.
            **options: The other fields of `POST /v1/recommend`, such as `n` and `scenario`.

        Returns:
            The list. An unknown id is served as a guest.
        """
        return self._request_list(PersonReply, "recommend", {"user": user, **options})

    def recommend_group(
        self,
        members: Iterable[UserSpec] | None = None,
        *,
        group: Any = None,
        **options: Unpack[GroupRequest],
    ) -> GroupReply:
        """Request one list for a group.

        Args:
            members: The members, each an id, a `Guest` or a `User`.
            group: The id of a known group.
            **options: The other fields of `POST /v1/group`.

        Returns:
            The list, with each member's satisfaction.
        """
        body = {"members": members, "group": group, **options}
        return self._request_list(GroupReply, "group", body)

    def pick_items(
        self,
        members: Iterable[UserSpec] | None = None,
        *,
        group: Any = None,
        **options: Unpack[GroupRequest],
    ) -> PickReply:
        """Request the one item that a group will share, and the runners-up.

        Args:
            members: The members, each an id, a `Guest` or a `User`.
            group: The id of a known group.
            **options: The other fields of `POST /v1/pick`.

        Returns:
            The items, with each member's predicted ratings.
        """
        body = {"members": members, "group": group, **options}
        return self._request_list(PickReply, "pick", body)

    def list_similar_items(
        self, item: Any, *, user: UserSpec = None, **options: Unpack[ListRequest]
    ) -> SimilarReply:
        """Request the items that are most similar to one item.

        Args:
            item: An item's id or title.
            user: The user whose seen items are excluded.
            **options: The other fields of `POST /v1/similar`.

        Returns:
            The list.
        """
        # With a `cursor`, even an empty one, the reply is an object instead of a bare array.
        body = {"item": item, "user": user, **options, "cursor": options.get("cursor") or ""}
        return self._request_list(SimilarReply, "similar", body)

    def list_trending_items(
        self, *, user: UserSpec = None, **options: Unpack[ListRequest]
    ) -> TrendingReply:
        """Request the items that are most liked at present.

        Args:
            user: The user whose seen items are excluded.
            **options: The other fields of `POST /v1/trending`.

        Returns:
            The list.
        """
        return self._request_list(TrendingReply, "trending", {"user": user, **options})

    def list_people(self, user: UserSpec, **options: Unpack[PeopleRequest]) -> PeopleReply:
        """Request the users whom a user might follow.

        Args:
            user: A user's id, a `Guest` or a `User`.
            **options: The other fields of `POST /v1/people`.

        Returns:
            The list.
        """
        return self._request_list(PeopleReply, "people", {"user": user, **options})

    def list_audience(
        self, item: Any, *, friends_of: Any = None, **options: Unpack[PeopleRequest]
    ) -> AudienceReply:
        """Request the users who would like an item.

        Args:
            item: An item's id or title.
            friends_of: A user's id. Only the users whom they follow are listed.
            **options: The other fields of `POST /v1/audience`.

        Returns:
            The list.
        """
        body = {"item": item, "friends_of": friends_of, **options}
        return self._request_list(AudienceReply, "audience", body)

    def fill_page(
        self, shelves: Iterable[Mapping[str, Any]], *, user: UserSpec = None
    ) -> PageReply:
        """Request several lists, with no item in two of them.

        Args:
            shelves: For each list, its route's name under `list`, and that route's fields.
            user: The user of the shelves that name none.

        Returns:
            The lists, in the order of `shelves`.
        """
        shelves = list(shelves)
        is_recorded = any(map(_has_scenario_name, shelves))
        body = {"user": user, "shelves": shelves}
        response = self._send_request("POST", "page", body, is_idempotent=not is_recorded)
        return parse_reply(PageReply, response)

    def _request_list[ReplyT](
        self, reply_type: type[ReplyT], path: str, body: Mapping[str, Any]
    ) -> ReplyT:
        body = {name: value for name, value in body.items() if value is not None}
        response = self._send_request(
            "POST", path, body, is_idempotent=not _has_scenario_name(body)
        )
        return parse_reply(reply_type, response)


def _has_scenario_name(body: Mapping[str, Any]) -> bool:
    """Return whether the server records this request, so that a repeat would count twice."""
    return isinstance(body.get("scenario"), str)
