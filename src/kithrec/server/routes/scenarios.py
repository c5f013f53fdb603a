"""The routes that store scenarios."""

from functools import partial
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response

from kithrec.online.scenarios.definition import NAME_PATTERN, ScenarioBody
from kithrec.online.scenarios.registry import StaleRevisionError
from kithrec.replies.scenarios import ScenarioReply, ScenariosReply
from kithrec.server.queues import LARGE_COST
from kithrec.server.routing import create_json_response
from kithrec.server.service import Service

#: `BodyRoute` passes no path parameters, so this one is declared by hand.
_NAME_PARAMETER: dict[str, Any] = {
    "name": "name",
    "in": "path",
    "required": True,
    "schema": {"type": "string", "pattern": NAME_PATTERN},
}


def add_routes(app: FastAPI, service: Service) -> None:
    queue = service.queues.writes

    @app.get("/v1/scenarios", response_model=ScenariosReply, tags=["Scenarios"])
    async def list_scenarios(request: Request) -> Response:
        """All scenarios, sorted by name."""
        scenarios = await queue.run_task(request, service.live.list_scenarios)
        return create_json_response({"scenarios": scenarios})

    @app.get("/v1/scenarios/{name}", response_model=ScenarioReply, tags=["Scenarios"])
    async def get_scenario(name: str, request: Request) -> Response:
        """One scenario, in a form that PUT accepts."""
        task = partial(service.live.get_scenario, name)
        return create_json_response(await queue.run_task(request, task))

    @app.put(
        "/v1/scenarios/{name}",
        response_model=ScenarioReply,
        tags=["Scenarios"],
        openapi_extra={"parameters": [_NAME_PARAMETER]},
    )
    async def put_scenario(body: ScenarioBody, request: Request) -> Response:
        """Create or replace a scenario. A stale revision gets a 409."""
        task = partial(service.live.put_scenario, request.path_params["name"], body)
        try:
            # The check makes a list for each variant, which must not delay other writes.
            return create_json_response(await service.queues.run_task(request, LARGE_COST, task))
        except StaleRevisionError as error:
            raise HTTPException(409, str(error)) from None

    @app.delete("/v1/scenarios/{name}", status_code=204, tags=["Scenarios"])
    async def delete_scenario(name: str, request: Request) -> Response:
        """Delete a scenario, and keep its recorded requests."""
        await queue.run_task(request, partial(service.live.delete_scenario, name))
        return Response(status_code=204)
