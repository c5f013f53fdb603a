"""The replies of the status routes, and the body of an error."""

from typing import Literal

from pydantic import BaseModel, Field

type OptionValue = bool | int | float | str | list[OptionValue] | dict[str, OptionValue] | None


class Problem(BaseModel):
    detail: str


class StatusReply(BaseModel):
    status: Literal["ok", "ready"]


class StrategyInfo(BaseModel):
    name: str
    reconstruction: bool = Field(description="Whether it is our reconstruction of a paper's method")


class ModelReply(BaseModel):
    model: str
    options: dict[str, OptionValue]
    seed: int
    format: int = Field(description="The format version of model files")
    revision: int
    default_strategy: str
    users: int
    items: int
    rows: int
    links: int
    groups: int
    feedback: str = Field(description="A description of the rating scale")
    notes: list[str]
    model_version: str
    default_exclude_seen: Literal["any", "all", "none"]
    strategies: list[StrategyInfo]
    people_search: bool = Field(description="Whether the routes that list users are enabled")
    writes: bool = Field(description="Whether the server has a store")
    limits: dict[str, int]
