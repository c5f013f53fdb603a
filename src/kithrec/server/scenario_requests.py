"""Apply the scenario that a list request names or previews, and record its reply."""

from functools import cache, partial
from typing import Any

from fastapi import Request

from kithrec.errors import BadRowError
from kithrec.online.scenarios.planning import RequestPlan, list_user_ids, plan_request
from kithrec.online.scenarios.recorder import DROPPED_NOTE
from kithrec.online.scenarios.registry import Scenario
from kithrec.server import bodies
from kithrec.server.queues import LARGE_COST
from kithrec.server.service import Service

_LIST_KINDS: dict[type, str] = {
    bodies.PersonBody: "recommend",
    bodies.GroupBody: "group",
    bodies.PickBody: "pick",
    bodies.SimilarBody: "similar",
    bodies.TrendingBody: "trending",
    bodies.PeopleBody: "people",
    bodies.AudienceBody: "audience",
}


async def apply_scenario(
    service: Service, body: bodies.RequestBody, request: Request
) -> tuple[bodies.RequestBody, RequestPlan | None]:
    """Return `body` with the options of its scenario, and the plan for `record_reply`."""
    scenario: Scenario | None
    if body.scenario is None or isinstance(body.scenario, str):
        if body.variant is not None:
            raise BadRowError("variant: only a preview, whose scenario is an object, has one.")
        if body.scenario is None:
            return body, None
        scenario_cache = service.live.scenario_cache
        if (scenario := scenario_cache.scenarios.get(body.scenario)) is None:
            load = partial(scenario_cache.load_scenario, body.scenario)
            scenario = await service.queues.writes.run_task(request, load)
    else:
        check = partial(service.live.check_scenario, body.scenario, "scenario.")
        definition = await service.queues.run_task(request, LARGE_COST, check)
        scenario = Scenario(body.scenario.name or "", definition)
    # Only the intersection of two lists of candidates is slow enough to need a thread.
    cost = len(body.__dict__.get("candidates") or ()) / 500
    return await service.queues.run_task(
        request, cost, partial(_build_plan, service, scenario, body)
    )


def record_reply(service: Service, plan: RequestPlan | None, reply: dict[str, Any]) -> None:
    """Add `variant` to `reply`. Unless it is a preview, add `request_id` and queue its record."""
    if plan is None:
        return
    reply["variant"] = plan.variant
    if plan.scenario.revision:
        reply["request_id"], entries = plan.request_id, reply.get("items", ())
        item_ids = [entry["item"] for entry in entries]
        first_rank = entries[0]["rank"] if entries else 1
        record = plan.build_record(reply["model_version"], item_ids, first_rank)
        if not service.live.recorder.add_record(record):
            reply["notes"].append(DROPPED_NOTE)


def _build_plan(
    service: Service, scenario: Scenario, body: bodies.RequestBody
) -> tuple[bodies.RequestBody, RequestPlan]:
    model = service.current
    kind, user_ids = _get_list_kind(body.__class__), list_user_ids(body.__dict__, model)
    plan = plan_request(scenario, kind, user_ids, body.to_options(), model, body.variant)
    body = body.model_copy(update=plan.options)
    if isinstance(body, bodies.GroupRequestBody):
        try:
            body.check_size(len(body.members or ()))
        except ValueError as error:
            raise BadRowError(f"scenario: {error}.") from None
    return body, plan


@cache
def _get_list_kind(body_class: type) -> str:
    return next(_LIST_KINDS[base] for base in body_class.__mro__ if base in _LIST_KINDS)
