"""Routes that search items and users, and that list the filterable item columns."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from pydantic import Field

from kithrec.data.items.catalogue import RETIRED, Catalogue
from kithrec.data.vocabulary import UNKNOWN
from kithrec.io.cells import to_id
from kithrec.io.table import ALIASES, ATTRIBUTE_PREFIX
from kithrec.online.option_fields import Id
from kithrec.replies.lists import MAX_LISTED_VALUES, Column, Named
from kithrec.server import bodies, limits
from kithrec.server.group_replies import add_details
from kithrec.server.queues import SMALL_COST
from kithrec.server.routing import create_json_response
from kithrec.server.service import Service

SearchQuery = Annotated[str, Query(max_length=limits.MAX_TEXT_LENGTH)]
Length = Annotated[bodies.Length, Query()]


class ItemLookupBody(bodies.Body):
    items: list[Id] = Field(max_length=limits.MAX_N, description="Item ids")


def describe_columns(catalogue: Catalogue) -> list[Column]:
    """Return the filterable columns, except the title and the `retired` flag."""
    columns = []
    for name in catalogue.columns:
        if name not in ("title", ALIASES, catalogue.find_column(RETIRED)):
            attribute = catalogue.get_attribute(name.removeprefix(ATTRIBUTE_PREFIX))
            distinct_values = (
                (attribute.labels or attribute.values) if attribute.kind == "text" else []
            )
            values = (
                sorted(distinct_values, key=str.casefold)
                if 0 < len(distinct_values) <= MAX_LISTED_VALUES
                else None
            )
            columns.append(Column(column=attribute.name, kind=attribute.kind, values=values))
    return columns


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/items", response_model=list[Named], tags=["Search"])
    async def search_items(request: Request, q: SearchQuery = "", n: Length = 10) -> Response:
        """Items whose title holds every word, the best known first."""

        def find_items() -> list[dict[str, Any]]:
            model = service.current
            return add_details(model, model.search_items(q, n).to_dicts())

        return create_json_response(await service.queues.run_task(request, SMALL_COST, find_items))

    @app.post("/v1/items/lookup", response_model=list[Named], tags=["Search"])
    async def look_up_items(body: ItemLookupBody, request: Request) -> Response:
        """The titles of items, by id. An unknown id is omitted."""

        def find_items() -> list[dict[str, Any]]:
            data = service.current.engine.recent.data
            item_ids, titles = data.item_labels
            indices = dict.fromkeys(data.items.get_index(to_id(item)) for item in body.items)
            indices.pop(UNKNOWN, None)
            return [{"item": item_ids[index], "title": titles[index]} for index in indices]

        return create_json_response(await service.queues.run_task(request, SMALL_COST, find_items))

    @app.get("/v1/users", response_model=list[str], tags=["Search"])
    async def search_users(request: Request, q: SearchQuery = "", n: Length = 10) -> Response:
        """Users whose id holds every word. Off unless on loopback or switched on."""
        service.require_people_search()
        users = await service.queues.run_task(
            request, SMALL_COST, lambda: service.current.engine.search_users(q, n)
        )
        return create_json_response(users["user"].to_list())

    @app.get("/v1/columns", response_model=list[Column], tags=["Search"], name="columns")
    async def list_columns(request: Request) -> Response:
        """List the item columns that `where` can filter on."""
        catalogue = service.current.data.catalogue
        return create_json_response(
            await service.queues.run_task(request, SMALL_COST, lambda: describe_columns(catalogue))
        )
