"""Add security schemes and runnable request examples to the OpenAPI schema."""

from typing import Any

from kithrec.server.middleware import HEALTH_CHECK_PATHS, ROOM_PATH_PREFIX
from kithrec.server.service import Service


def extend_schema(schema: dict[str, Any], service: Service) -> dict[str, Any]:
    """Extend `schema` in place. It is public, so examples name the most liked item and no user."""
    data = service.current.data
    item = data.items[int(data.like_counts[:-1].argmax())] if len(data.items) else "example item"
    guest = {"name": "Kim", "likes": [item]}
    group_request = {"members": [guest, {"name": "Sam"}], "explain": True}
    examples = {
        "/v1/recommend": {"user": guest, "explain": True},
        "/v1/group": group_request,
        "/v1/pick": group_request,
        "/v1/similar": {"item": item},
        "/v1/trending": {"n": 5},
        "/v1/page": {"user": guest, "shelves": [{"n": 5}, {"list": "trending", "n": 5}]},
        "/v1/people": {"user": guest},
        "/v1/audience": {"item": item},
        "/v1/events": {"events": [{"user": "example user", "item": item, "kind": "view"}]},
        "/v1/links": {"links": [{"user": "example user", "friend": "example friend"}]},
        "/v1/rooms": {"id": "example", "name": "Film night", "members": ["example user"]},
        "/v1/items": {"items": [{"item": item}]},
        "/v1/items/lookup": {"items": [item]},
        "/v1/blocks": {"blocks": [{"user": "example user", "blocked": "example stranger"}]},
        "/v1/merge": {"from": "example visitor", "into": "example user"},
    }
    for path in examples.keys() & schema["paths"].keys():
        content = schema["paths"][path]["post"]["requestBody"]["content"]
        content["application/json"]["example"] = examples[path]
    bearer = {"type": "http", "scheme": "bearer"}
    schemes = {"token": bearer | {"description": "KITHREC_TOKEN, if the server has one"}}
    schemes["room key"] = bearer | {"description": "The key in a member's or a host's link"}
    schema["components"]["securitySchemes"] = schemes
    default_security: list[dict[str, Any]] = [
        {"token": []},
        *[{}] * (service.settings.token is None),
    ]
    for path, operations in schema["paths"].items():
        security = [{"room key": []}] if path.startswith(ROOM_PATH_PREFIX) else default_security
        for operation in operations.values():
            operation["security"] = [] if path in HEALTH_CHECK_PATHS else security
    return schema
