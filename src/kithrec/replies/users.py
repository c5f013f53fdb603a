"""The reply that shows what is stored about one user."""

from typing import Literal

from pydantic import BaseModel, Field

type Origin = Literal["store", "source"]


class UserEvent(BaseModel):
    item: str
    kind: str
    rating: float | None = Field(description="The rating, or for other kinds a count")
    time: float | None
    id: str | None
    origin: Origin
    received_at: float | None


class UserLink(BaseModel):
    friend: str
    weight: float
    origin: Origin


class UserList(BaseModel):
    request_id: str
    scenario: str
    variant: str
    kind: str = Field(description="The list's route, such as recommend or pick")
    time: float
    model_version: str
    items: list[str]


class UserReply(BaseModel):
    user: str
    events: list[UserEvent]
    links: list[UserLink]
    lists: list[UserList] = Field(description="The latest recorded lists, newest first")
    blocks: list[str] = Field(description="The users whom this user blocks")
    merged_ids: list[str] = Field(description="The anonymous ids that were merged into this one")
