"""The replies of the routes that store scenarios."""

from typing import Literal

from pydantic import BaseModel, Field

type OptionValue = str | bool | int | float | list[OptionValue] | dict[str, OptionValue]


class VariantReply(BaseModel):
    share: float
    options: dict[str, OptionValue]
    rules: list[dict[str, OptionValue]]


class ScenarioReply(BaseModel):
    name: str
    revision: str = Field(description="It changes whenever the definition does")
    created_at: float
    updated_at: float
    options: dict[str, OptionValue]
    rules: list[dict[str, OptionValue]]
    variants: dict[str, VariantReply]
    impressions: Literal["listed", "events"]
    attribution_hours: float
    conversion_kinds: list[str] | None


class ScenariosReply(BaseModel):
    scenarios: list[ScenarioReply]
