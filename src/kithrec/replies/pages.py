"""The reply of the page route. Each shelf is the reply of its list's own route, with `list`."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kithrec.replies.lists import GroupReply, PersonReply, PickReply, SimilarReply, TrendingReply


class RecommendShelfReply(PersonReply):
    list: Literal["recommend"]


class SimilarShelfReply(SimilarReply):
    list: Literal["similar"]


class TrendingShelfReply(TrendingReply):
    list: Literal["trending"]


class GroupShelfReply(GroupReply):
    list: Literal["group"]


class PickShelfReply(PickReply):
    list: Literal["pick"]


ShelfReply = Annotated[
    RecommendShelfReply | SimilarShelfReply | TrendingShelfReply | GroupShelfReply | PickShelfReply,
    Field(discriminator="list"),
]


class PageReply(BaseModel):
    shelves: list[ShelfReply]
    model_version: str = Field(description="The version of the model file that made every shelf")
