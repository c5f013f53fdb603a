"""The routes of a scenario's statistics and of the dashboard's data."""

from functools import cache
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request

from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.models.blend.model import Blend
from kithrec.online.analytics.coverage import compute_coverage
from kithrec.online.analytics.days import DEFAULT_DAY_COUNT, MAX_DAY_COUNT
from kithrec.online.analytics.event_counts import EventCounter
from kithrec.replies.stats import (
    CatalogueCoverage,
    EventCounts,
    ModelStatus,
    ScenarioStats,
    ValidationScore,
)
from kithrec.server.service import Service

DayCount = Annotated[int, Query(ge=1, le=MAX_DAY_COUNT, description="UTC days, including today")]


def add_routes(app: FastAPI, service: Service) -> None:
    queue, get_event_counter = service.queues.reports, cache(EventCounter)

    @app.get("/v1/dashboard/events", tags=["Statistics"])
    async def count_events(request: Request, days: DayCount = DEFAULT_DAY_COUNT) -> EventCounts:
        """The number of events in the store on each day, without `impression` events."""
        counter = get_event_counter(service.live.store)
        return await queue.run_task(request, lambda: counter.count_events(days))

    @app.get("/v1/dashboard/coverage", tags=["Statistics"])
    async def get_coverage(
        request: Request, days: DayCount = DEFAULT_DAY_COUNT
    ) -> CatalogueCoverage:
        """The share of the catalogue's items that recorded lists contained."""
        store, items = service.live.store, service.current.data.items
        return await queue.run_task(request, lambda: compute_coverage(store, items, days))

    @app.get("/v1/dashboard/model", tags=["Statistics"])
    async def get_model_status() -> ModelStatus:
        """The served model's version, age and validation score."""
        current, gauges = service.current, service.read_gauges()
        return ModelStatus(
            model=MODELS.get_name(current.model),
            model_version=current.version or "",
            age_seconds=max(gauges["model_age_seconds"], 0),
            pending_rows=int(gauges.get("events_waiting", 0)),
            validation=_describe_validation(current.model),
            synthetic=service.settings.is_synthetic,
        )

    @app.get("/v1/scenarios/{name}/stats", tags=["Statistics"])
    async def get_scenario_stats(name: str, request: Request) -> ScenarioStats:
        """Each variant's counts and rate since the scenario's last edit, and their comparison."""
        live = service.live
        return await queue.run_task(request, lambda: live.get_scenario_stats(name))


def _describe_validation(model: Model[Any]) -> ValidationScore | None:
    if not isinstance(model, Blend) or not (validation := model.validation).list_count:
        return None
    return ValidationScore(
        metric="Hit rate at 10",
        value=validation.hit_rate,
        baseline=validation.popularity_hit_rate,
        list_count=int(validation.list_count),
        description="The share of validation lists with a held-out like in the top 10, measured "
        "when the ranker was last trained. It shows changes, and overstates accuracy on future "
        "likes. The baseline orders the same candidates by popularity.",
    )
