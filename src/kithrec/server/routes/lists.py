"""The routes that return lists."""

import json

from fastapi import FastAPI, Request, Response

from kithrec.replies import lists as replies
from kithrec.server import bodies
from kithrec.server.list_replies import ListResponder
from kithrec.server.routes import pages
from kithrec.server.routing import create_json_response
from kithrec.server.scenario_requests import apply_scenario, record_reply
from kithrec.server.service import Service

#: With any of these fields, `/v1/similar` returns an object and not an array.
_OBJECT_REPLY_FIELDS = frozenset({"cursor", "rules", "scenario", "variant"})


def add_routes(app: FastAPI, service: Service) -> None:
    responder = ListResponder(service)

    async def respond(body: bodies.RequestBody, request: Request) -> Response:
        """Queue the request by its cost. It gets the model that is current when it runs."""
        body, plan = await apply_scenario(service, body, request)

        def build_response() -> Response:
            record_reply(service, plan, reply := responder.build_reply(service.current, body))
            return create_json_response(reply)

        return await service.queues.run_task(request, responder.estimate_cost(body), build_response)

    @app.post("/v1/recommend", response_model=replies.PersonReply, tags=["Lists"])
    async def recommend(body: bodies.PersonBody, request: Request) -> Response:
        """One person's list. An unknown id is served as a guest with no history."""
        return await respond(body, request)

    @app.post("/v1/group", response_model=replies.GroupReply, tags=["Lists"])
    async def group(body: bodies.GroupBody, request: Request) -> Response:
        """One list with something for each member, and each member's satisfaction."""
        return await respond(body, request)

    @app.post("/v1/pick", response_model=replies.PickReply, tags=["Lists"])
    async def pick(body: bodies.PickBody, request: Request) -> Response:
        """The one item that all will share, with runners-up and each member's expected rating."""
        return await respond(body, request)

    @app.post(
        "/v1/similar", response_model=list[replies.Entry] | replies.SimilarReply, tags=["Lists"]
    )
    async def similar(body: bodies.SimilarBody, request: Request) -> Response:
        """The items most like one item: an object if the request has `cursor`, `rules` or
        `scenario`, or else an array, with the notes and the model version in headers.
        """
        if body.model_fields_set & _OBJECT_REPLY_FIELDS:
            return await respond(body, request)

        def build_response() -> Response:
            reply = responder.build_reply(service.current, body)
            response = create_json_response(reply["items"])
            response.headers["kithrec-model-version"] = str(reply["model_version"])
            if reply["notes"]:
                notes = [note[:300] for note in reply["notes"][:10]]
                response.headers["kithrec-notes"] = json.dumps(notes)
            return response

        return await service.queues.run_task(request, responder.estimate_cost(body), build_response)

    @app.post("/v1/trending", response_model=replies.TrendingReply, tags=["Lists"])
    async def trending(body: bodies.TrendingBody, request: Request) -> Response:
        """The items that are most liked at present."""
        return await respond(body, request)

    pages.add_routes(app, responder)

    @app.post("/v1/people", response_model=replies.PeopleReply, tags=["People"])
    async def people(body: bodies.PeopleBody, request: Request) -> Response:
        """Whom a person might follow. Off unless searching for people is on."""
        service.require_people_search()
        return await respond(body, request)

    @app.post("/v1/audience", response_model=replies.AudienceReply, tags=["People"])
    async def audience(body: bodies.AudienceBody, request: Request) -> Response:
        """Who would like an item. Off unless searching for people is on."""
        service.require_people_search()
        return await respond(body, request)
