"""Estimate the cost of a request for a list, and build its reply."""

from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException

from kithrec.io.cells import to_id
from kithrec.recommender.facade import Recommender
from kithrec.recommender.results import ListResult, UserListResult
from kithrec.recommender.rules.schema import FatigueRule
from kithrec.server import bodies
from kithrec.server.bodies import to_user_spec
from kithrec.server.group_replies import build_group_reply, build_pick_reply
from kithrec.server.queues import LARGE_COST, SMALL_COST, TINY_COST
from kithrec.server.service import Service


@dataclass(frozen=True)
class ListResponder:
    """The path that every list route, and every shelf of a page, takes."""

    service: Service

    def estimate_cost(self, body: bodies.RequestBody) -> float:
        """Return the cost by which `body` is queued. Refuse a known group that is too large."""
        cost, rules = self._estimate_list_cost(body), body.__dict__.get("rules")
        if rules and any(isinstance(rule, FatigueRule) for rule in rules):
            service = self.service
            if service.has_store and service.live.store.database.is_postgres:
                return TINY_COST + cost  # The event loop must not wait for the network.
        return cost

    def _estimate_list_cost(self, body: bodies.RequestBody) -> float:
        match body:
            case bodies.PersonBody():
                return body.estimate_cost()
            case bodies.GroupRequestBody():
                return body.estimate_group_cost(self._count_members(body))
            case bodies.SimilarBody():
                return 10 + body.estimate_cost()
            case bodies.AudienceBody():
                return LARGE_COST if body.friends_of is None else SMALL_COST
            case bodies.PeopleBody() if not self.service.current.engine.has_link_ranker:
                return LARGE_COST
        return 2 + body.estimate_cost()

    def build_reply(
        self, model: Recommender, body: bodies.RequestBody, **extra_options: Any
    ) -> dict[str, Any]:
        """Return the reply to `body`. `extra_options` are keywords for the list method."""
        options = body.to_options() | extra_options
        if "rules" in options and self.service.has_store:
            options["impression_counts"] = self.service.live.count_impressions
        reply = self._build_list(model, body, options)
        if len(reply["items" if "items" in reply else "people"]) < body.n:
            self.service.monitor.short_lists.inc()
        reply["model_version"] = model.version
        return reply

    def _build_list(
        self, model: Recommender, body: bodies.RequestBody, options: dict[str, Any]
    ) -> dict[str, Any]:
        match body:
            case bodies.PersonBody():
                result = model.person_list(to_user_spec(body.user), **options)
                return self._describe_user_list(result, "items")
            case bodies.GroupRequestBody():
                members = body.members and [to_user_spec(member) for member in body.members]
                build = build_pick_reply if isinstance(body, bodies.PickBody) else build_group_reply
                reply = build(model, members, group=body.group, **options)
                unknown_count = sum(not member["known"] for member in reply["members"])
                self.service.monitor.unknown_users.inc(unknown_count)
                return reply
            case bodies.SimilarBody():
                similar = model.similar_list(body.item, user=to_user_spec(body.user), **options)
                return {"item": similar.names[0]} | _describe_list(similar, "items")
            case bodies.TrendingBody():
                trending = model.trending_list(user=to_user_spec(body.user), **options)
                return _describe_list(trending, "items")
            case bodies.PeopleBody():
                result = model.people_list(to_user_spec(body.user), **options)
                return self._describe_user_list(result, "people")
        assert isinstance(body, bodies.AudienceBody)
        audience = model.audience_list(body.item, friends_of=body.friends_of, **options)
        return {"item": audience.names[0]} | _describe_list(audience, "people")

    def _describe_user_list(self, result: UserListResult, key: str) -> dict[str, Any]:
        if not result.known:
            self.service.monitor.unknown_users.inc()
        return {"user": result.names[0], "known": result.known} | _describe_list(result, key)

    def _count_members(self, body: bodies.GroupRequestBody) -> int:
        if body.members is not None or body.group is None:
            return len(body.members or ())
        member_count = len(self.service.current.engine.get_members(to_id(body.group), strict=False))
        try:
            body.check_size(member_count)
        except ValueError as error:
            raise HTTPException(422, f"{error}.") from None
        return member_count


def _describe_list(result: ListResult, key: str) -> dict[str, Any]:
    return {key: result.to_records(), "notes": result.notes, "next_cursor": result.next_cursor}
