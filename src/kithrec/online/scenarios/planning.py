"""Apply a scenario to one request: assign its variant, merge its options and build its record."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64_hexdigest

from kithrec.errors import BadRowError, format_examples
from kithrec.io.cells import to_id, to_list
from kithrec.online.scenarios.merging import merge_options
from kithrec.online.scenarios.recorder import RequestRecord
from kithrec.online.scenarios.registry import Scenario
from kithrec.recommender import requests
from kithrec.recommender.facade import Recommender
from kithrec.storage.request_records import MAX_ID_BYTES, is_storable_id

type ListKind = Literal["recommend", "group", "pick", "similar", "trending", "people", "audience"]
#: For each kind of list, the method of `Recommender` and its options.
LIST_KINDS: dict[str, tuple[str, type]] = {
    "recommend": ("person_list", requests.UserOptions),
    "group": ("group_list", requests.GroupOptions),
    "pick": ("pick_list", requests.PickOptions),
    "similar": ("similar_list", requests.ListOptions),
    "trending": ("trending_list", requests.ListOptions),
    "people": ("people_list", requests.PageOptions),
    "audience": ("audience_list", requests.PageOptions),
}


class RequestPlan(NamedTuple):
    scenario: Scenario
    kind: str
    user_ids: list[str]
    request_id: str
    #: The unit of randomisation: a digest of `user_ids`, or `request_id` if there are none.
    unit: str
    variant: str
    options: dict[str, Any]

    def build_record(
        self, model_version: str, item_ids: Sequence[str], first_rank: int = 1
    ) -> RequestRecord:
        definition = self.scenario.definition
        return RequestRecord(
            self.user_ids,
            item_ids,
            first_rank,
            self.request_id,
            time.time(),
            self.scenario.name,
            self.variant,
            self.kind,
            self.unit,
            model_version,
            int(definition["impressions"] == "listed"),
            3600 * definition["attribution_hours"],
        )


def plan_request(
    scenario: Scenario,
    kind: str,
    user_ids: list[str],
    options: Mapping[str, Any],
    model: Recommender,
    variant: str | None = None,
) -> RequestPlan:
    """Plan a request of `kind` that has its own `options`. A preview may choose its `variant`."""
    request_id = uuid.uuid7().hex
    unit_text = "\0".join([scenario.name, *user_ids])
    unit = xxh3_64_hexdigest(unit_text.encode()) if user_ids else request_id
    if variant is None:
        variant = scenario.assign_variant(unit)
    elif variant not in scenario.shares:
        raise BadRowError(f"variant: the scenario has no variant {format_examples([variant])}.")
    data = model.engine.recent.data
    stored_options = merge_options(scenario.options, scenario.variant_options[variant], data)
    if names := stored_options.keys() - requests.get_declarations(LIST_KINDS[kind][1]).keys():
        raise BadRowError(f"scenario: it sets `{min(names)}`, which is not an option of {kind}.")
    options = merge_options(stored_options, options, data)
    return RequestPlan(scenario, kind, user_ids, request_id, unit, variant, options)


def list_user_ids(arguments: Mapping[str, Any], model: Recommender) -> list[str]:
    """Return the sorted ids of the users to whom a list is shown. Guests have none."""
    users: Iterable[Any] = [arguments.get("user"), arguments.get("friends_of")]
    if arguments.get("members") is not None:
        users = to_list(arguments["members"])
    elif arguments.get("group") is not None:
        users = model.engine.get_members(arguments["group"], strict=False)
    # A `User` has an id, a `Guest` has none, and any other value is an id.
    ids = (getattr(user, "id", None) if hasattr(user, "likes") else user for user in users)
    user_ids = sorted({to_id(value) for value in ids if value is not None} - {""})
    if not all(map(is_storable_id, user_ids)):
        raise BadRowError(
            f"user: with a scenario, an id has at most {MAX_ID_BYTES:,} bytes, and no U+0000."
        )
    return user_ids
