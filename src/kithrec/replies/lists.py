"""The replies of the list and search routes."""

from typing import Literal

from pydantic import BaseModel, Field

MAX_LISTED_VALUES = 100


class Named(BaseModel):
    item: str
    title: str | None = None
    detail: str | None = Field(
        None, description="Distinguishes items with the same title, in search and groups"
    )


class Entry(Named):
    rank: int
    score: float
    reason: str | None = None
    reason_kind: str | None = None
    reason_item: str | None = Field(None, description="The item on which the reason is based")


class ListReply(BaseModel):
    model_version: str = Field(description="The version of the model file that made this list")
    request_id: str | None = Field(
        None, description="With a stored scenario: the id to send with the events of this list"
    )
    variant: str | None = Field(None, description="With a scenario: the assigned variant")
    next_cursor: str | None = Field(
        None, description="The `cursor` that continues this list, or null at its end"
    )


class PersonReply(ListReply):
    user: str
    known: bool = Field(description="False for an unknown id, which was served as a guest")
    items: list[Entry]
    notes: list[str]


class SimilarReply(ListReply):
    item: str
    items: list[Entry]
    notes: list[str]


class TrendingReply(ListReply):
    items: list[Entry]
    notes: list[str]


class Ranked(BaseModel):
    rank: int
    score: float


class Friend(Ranked):
    friend: str


class PeopleReply(ListReply):
    user: str
    known: bool
    people: list[Friend]
    notes: list[str]


class Listener(Ranked):
    user: str


class AudienceReply(ListReply):
    item: str
    people: list[Listener]
    notes: list[str]


class Member(BaseModel):
    member: str
    known: bool
    weight: float
    satisfaction: float = Field(description="From 0 to 1; their own favourite alone gives 0.5")
    best_place: int | None = Field(description="Null if they abstain on every listed item")
    places: list[int] = Field(description="The rank of each listed item for this member alone")


class GroupReply(ListReply):
    strategy: str
    items: list[Entry]
    members: list[Member]
    notes: list[str]


class PickMember(Member):
    expected: list[float] | None = Field(description="The predicted rating of each listed item")


class PickReply(ListReply):
    items: list[Entry]
    members: list[PickMember]
    notes: list[str]


class Column(BaseModel):
    column: str
    kind: Literal["number", "date", "text"]
    values: list[str] | None = Field(description=f"Of text that has at most {MAX_LISTED_VALUES}")
