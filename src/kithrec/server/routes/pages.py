"""The route that fills several shelves with no item twice."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from fastapi import FastAPI, Request, Response
from pydantic import Discriminator, Field, Tag, model_validator

from kithrec.errors import BadRowError, prefix_errors
from kithrec.online.option_fields import Id
from kithrec.recommender.cursor import Cursor
from kithrec.recommender.pages import SHELF_METHODS
from kithrec.replies.pages import PageReply
from kithrec.server import bodies, limits
from kithrec.server.list_replies import ListResponder
from kithrec.server.routing import create_json_response
from kithrec.server.scenario_requests import apply_scenario, record_reply


class RecommendShelf(bodies.PersonBody):
    list: Literal["recommend"] = "recommend"
    user: Id | bodies.Described | None = None  # type: ignore[assignment]


class SimilarShelf(bodies.SimilarBody):
    list: Literal["similar"]


class TrendingShelf(bodies.TrendingBody):
    list: Literal["trending"]


class GroupShelf(bodies.GroupBody):
    list: Literal["group"]


class PickShelf(bodies.PickBody):
    list: Literal["pick"]


def _get_shelf_tag(shelf: Any) -> str | None:
    """Return the union's tag. Its brackets keep it out of the field path of an error."""
    return f"[{shelf.get('list', 'recommend')}]" if isinstance(shelf, Mapping) else None


Shelf = Annotated[
    Annotated[RecommendShelf, Tag("[recommend]")]
    | Annotated[SimilarShelf, Tag("[similar]")]
    | Annotated[TrendingShelf, Tag("[trending]")]
    | Annotated[GroupShelf, Tag("[group]")]
    | Annotated[PickShelf, Tag("[pick]")],
    Discriminator(
        _get_shelf_tag,
        custom_error_type="unknown_list",
        custom_error_message=f"A shelf needs a list among {', '.join(SHELF_METHODS)}",
    ),
]


class PageBody(bodies.Body):
    user: Id | bodies.Described | None = Field(
        None, description="The user of each shelf that takes one and does not name its own"
    )
    shelves: list[Shelf] = Field(min_length=1, max_length=limits.MAX_SHELVES)

    @model_validator(mode="after")
    def _complete_shelves(self) -> Self:
        bodies.check_inline_interactions(self.user)
        bodies.check_limit(sum(shelf.n for shelf in self.shelves), limits.MAX_N, "the sum of n")
        for index, shelf in enumerate(self.shelves):
            if isinstance(shelf, RecommendShelf | bodies.TrendingBody) and shelf.user is None:
                if isinstance(shelf, RecommendShelf) and self.user is None:
                    raise ValueError(f"shelves.{index} or the page needs a user")
                shelf.user = self.user
        return self


def add_routes(app: FastAPI, responder: ListResponder) -> None:
    service = responder.service

    @app.post("/v1/page", response_model=PageReply, tags=["Lists"])
    async def page(body: PageBody, request: Request) -> Response:
        """Several lists in one call. Each shelf excludes the items of the earlier ones."""
        shelves, plans = [], []
        for index, sent_shelf in enumerate(body.shelves):
            with prefix_errors(f"shelves.{index}"):
                shelf, plan = await apply_scenario(service, sent_shelf, request)
            shelves.append(shelf)
            plans.append(plan)
        if sum(shelf.n for shelf in shelves) > limits.MAX_N:
            raise BadRowError(f"shelves: the sum of n is over the limit of {limits.MAX_N:,}.")

        def build_response() -> Response:
            model, replies, page_ids = service.current, [], list[str]()
            for index, shelf in enumerate(shelves):
                with prefix_errors(f"shelves.{index}"):
                    reply = responder.build_reply(model, shelf, displayed_items=tuple(page_ids))
                replies.append({"list": body.shelves[index].list} | reply)
                page_ids += [entry["item"] for entry in reply["items"]]
            for plan, reply in zip(plans, replies, strict=True):
                record_reply(service, plan, reply)
                if text := reply["next_cursor"]:
                    reply["next_cursor"] = Cursor.decode_text(text).add_ids(page_ids).encode_text()
            return create_json_response({"shelves": replies, "model_version": model.version})

        cost = sum(map(responder.estimate_cost, shelves))
        return await service.queues.run_task(request, cost, build_response)
