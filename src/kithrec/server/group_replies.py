"""Build the replies to group and pick requests."""

from typing import Any

from kithrec.data.items.namesakes import describe_namesake
from kithrec.recommender.facade import Recommender
from kithrec.recommender.lists.groups import GroupList


def build_group_reply(model: Recommender, members: Any, **options: Any) -> dict[str, Any]:
    strategy = options.get("strategy") or model.model.default_strategy
    reply = _build_members_reply(model.group_list(members, **options))
    if options.get("explain"):
        add_details(model, reply["items"])
    return {"strategy": strategy} | reply


def add_details(model: Recommender, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Set `detail` in each of `entries` whose title is not unique, and return `entries`."""
    for entry in entries:
        if detail := describe_namesake(model.data, entry["item"]):
            entry["detail"] = detail
    return entries


def build_pick_reply(model: Recommender, members: Any, **options: Any) -> dict[str, Any]:
    result = model.pick_list(members, **options)
    reply = _build_members_reply(result)
    for index, member in enumerate(reply["members"]):
        member["expected"] = (
            None if result.member_ratings is None else result.member_ratings[index].tolist()
        )
    return reply


def _build_members_reply(result: GroupList) -> dict[str, Any]:
    records_with_ranks = zip(result.to_member_records(), result.member_ranks.tolist(), strict=True)
    members = [member | {"places": ranks} for member, ranks in records_with_ranks]
    return {
        "items": result.to_records(),
        "members": members,
        "notes": result.notes,
        "next_cursor": result.next_cursor,
    }
