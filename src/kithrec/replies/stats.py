"""The results of `Live.get_scenario_stats` and of the dashboard's routes.

Times are Unix seconds, days are UTC dates, and rates and shares are fractions.
"""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

type VerdictKind = Literal[
    "no_comparison", "insufficient_data", "share_mismatch", "undecided", "winner"
]


class DailyRate(BaseModel):
    day: date
    requests: int
    impressions: int
    conversions: int
    rate: float | None = Field(description="Null without impressions")


class VariantStats(BaseModel):
    users: int = Field(description="Distinct users or groups; an anonymous request counts as one")
    requests: int
    impressions: int
    conversions: int
    rate: float | None = Field(description="Conversions per impression; null without impressions")
    planned_share: float
    observed_share: float | None = Field(description="This variant's share of all `users`")
    member_conversion_share: float | None = Field(
        description="The share of members who took an item from their group's list; "
        "null without group lists"
    )
    days: list[DailyRate] = Field(
        description="By the day of the request, oldest first, including the days before `since`"
    )


class RateDifference(BaseModel):
    variant: str
    baseline: str
    difference: float = Field(description="The rate of `variant` minus that of `baseline`")
    lower: float | None = Field(description="Null while there is too little data")
    upper: float | None
    relative_difference: float | None = Field(description="`difference` over the baseline's rate")


class ShareTest(BaseModel):
    p_value: float = Field(description="Valid under repeated looks")
    is_mismatch: bool


class Verdict(BaseModel):
    kind: VerdictKind
    winner: str | None = None
    text: str


class ScenarioStats(BaseModel):
    """The counts of a scenario's variants, and their comparison."""

    scenario: str
    since: float = Field(description="The last edit. Earlier requests count only in `days`")
    confidence: float = Field(description="Holds for all differences and all looks together")
    variants: dict[str, VariantStats]
    differences: list[RateDifference] = Field(description="One for each pair of variants")
    share_test: ShareTest | None = Field(description="Null with fewer than two variants")
    verdict: Verdict


class DailyEventCount(BaseModel):
    day: date
    events: int


class EventCounts(BaseModel):
    days: list[DailyEventCount] = Field(description="By event time, else by arrival; oldest first")


class ValidationScore(BaseModel):
    metric: str
    value: float
    baseline: float = Field(description="The same metric for a ranking by popularity")
    list_count: int
    description: str


class ModelStatus(BaseModel):
    model: str
    model_version: str
    age_seconds: float = Field(description="The time since the model file was written")
    pending_rows: int = Field(description="Stored rows that the model file does not include")
    validation: ValidationScore | None = Field(description="Null if the fit measured none")
    synthetic: bool = Field(description="True if the traffic is that of `kithrec demo`")


class ScenarioCoverage(BaseModel):
    listed_items: int
    coverage: float


class CatalogueCoverage(BaseModel):
    catalogue_items: int
    listed_items: int = Field(description="Distinct catalogue items in recorded lists")
    coverage: float
    scenarios: dict[str, ScenarioCoverage]
