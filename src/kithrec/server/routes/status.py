"""The routes that say how the server is."""

from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from kithrec.replies.status import ModelReply, StatusReply
from kithrec.server import limits
from kithrec.server.service import Service
from kithrec.strategies import STRATEGIES


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/health", response_model=StatusReply, tags=["Status"])
    async def health() -> dict[str, str]:
        """The process is alive. Needs no token."""
        return {"status": "ok"}

    @app.get("/v1/ready", response_model=StatusReply, tags=["Status"])
    async def ready() -> dict[str, str]:
        """A model is loaded and its kernels are warm, which it is before the server answers at
        all. Needs no token."""
        return {"status": "ready"}

    @app.get("/v1/model", response_model=ModelReply, tags=["Status"])
    def model() -> dict[str, Any]:
        """What the model is, and what this server allows."""
        stated = {name.lower(): value for name, value in vars(limits).items() if name.isupper()}
        strategies = [
            {"name": name, "reconstruction": STRATEGIES[name].reconstruction} for name in STRATEGIES
        ]
        current = service.current
        return current.engine.describe_model() | {
            "model_version": current.version,
            "default_exclude_seen": service.current.model.default_exclude_seen,
            "strategies": strategies,
            "people_search": service.settings.is_user_search_enabled,
            "writes": service.has_store,
            "limits": stated,
        }

    @app.get("/v1/metrics", response_class=PlainTextResponse, tags=["Status"])
    def metrics() -> Response:
        """In Prometheus's text format."""
        text = service.monitor.format_metrics(service.read_gauges())
        return Response(text, media_type=CONTENT_TYPE_LATEST)
