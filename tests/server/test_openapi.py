"""Every reply in the OpenAPI document has a complete type."""

import pytest

from tools.generate_reference import load_openapi_schema


def find_untyped_locations(schema, location, components, visited):
    """Yield each location in `schema` that allows any value, any element or any property."""
    children = {}
    match schema:
        case {"$ref": reference}:
            if (name := reference.rpartition("/")[2]) not in visited:
                visited.add(name)
                yield from find_untyped_locations(components[name], name, components, visited)
        case {"anyOf": alternatives} | {"oneOf": alternatives}:
            children = dict(enumerate(alternatives))
        case {"type": "array"}:
            children = dict(enumerate(schema.get("prefixItems") or [schema.get("items")]))
        case {"type": "object"}:
            children = schema.get("properties", {}) | schema.get("patternProperties", {})
            if (values := schema.get("additionalProperties", not children)) is not False:
                children["*"] = values
        case {"type": _} | {"enum": _} | {"const": _}:
            pass
        case _:
            yield location
    for key, child in children.items():
        yield from find_untyped_locations(child, f"{location}.{key}", components, visited)


def test_every_reply_is_typed():
    document, untyped, visited = load_openapi_schema(), [], set()
    components = document["components"]["schemas"]
    responses = {
        f"{method} {path} {status}": response
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for status, response in operation["responses"].items()
        if status != "204"
    }
    for location, response in responses.items():
        for content in response.get("content", {"": {}}).values():
            untyped += find_untyped_locations(content.get("schema"), location, components, visited)
    assert untyped == []
    assert {"Entry", "Receipt", "Problem"} <= visited


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"type": "object", "additionalProperties": True},
        {"type": "array", "items": {}},
        {"anyOf": [{"type": "null"}, {"$ref": "#/components/schemas/Loose"}]},
    ],
)
def test_untyped_schema_is_detected(schema):
    components = {"Loose": {"type": "object", "properties": {"value": {"title": "Value"}}}}
    assert len([*find_untyped_locations(schema, "reply", components, set())]) == 1
