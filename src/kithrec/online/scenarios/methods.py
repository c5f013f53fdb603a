"""The methods of `Live` that store scenarios and request lists with them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from kithrec.errors import KithrecError, UnknownIdError, format_examples
from kithrec.io.kinds import Meaning
from kithrec.online.analytics.scenario_stats import compute_scenario_stats
from kithrec.online.background import run_in_background
from kithrec.online.scenarios import registry
from kithrec.online.scenarios.definition import (
    ScenarioBody,
    check_definition,
    check_name,
    parse_definition,
)
from kithrec.online.scenarios.impression_counts import ImpressionCounter
from kithrec.online.scenarios.planning import LIST_KINDS, ListKind, list_user_ids, plan_request
from kithrec.online.scenarios.recorder import DROPPED_NOTE, RequestRecorder
from kithrec.recommender.facade import Recommender
from kithrec.recommender.results import ListResult
from kithrec.replies.stats import ScenarioStats
from kithrec.storage.store import Store
from kithrec.storage.store_schema import SCENARIOS


@dataclass(frozen=True)
class ScenarioList:
    """A list that was requested with a scenario.

    Attributes:
        result: The result of the list method, with its `table` and `notes`.
        request_id: The id to send with the events that this list causes.
        variant: The assigned variant, or "default" if the scenario has none.
        model_version: The version of the model that made the list.
    """

    result: ListResult
    request_id: str
    variant: str
    model_version: str


class ScenarioMethods(ABC):
    """A base class of `Live`."""

    store: Store

    @property
    @abstractmethod
    def current(self) -> Recommender:
        """The model with all writes so far."""

    @abstractmethod
    def _get_kinds(self) -> Mapping[str, Meaning]:
        """Return the kinds of event that the model or the store defines."""

    def put_scenario(
        self, name: str, definition: Mapping[str, Any] | ScenarioBody
    ) -> dict[str, Any]:
        """Create or replace a scenario. Other processes follow within a second.

        Args:
            name: Up to 100 ASCII letters, digits, "_", "." or "-".
            definition: The `options`, `rules`, `variants` and other fields, as over HTTP.

        Returns:
            The stored definition, as from `get_scenario`.

        Raises:
            BadRowError: If a field is invalid. The message starts with its path.
            KithrecError: If `definition` has a `revision` that is no longer the stored one.
        """
        check_name(name)
        body = parse_definition(definition)
        reply = registry.save_scenario(self.store, name, self.check_scenario(body), body.revision)
        self.scenario_cache.refresh_scenarios()
        return reply

    def check_scenario(
        self, definition: Mapping[str, Any] | ScenarioBody, path_prefix: str = ""
    ) -> dict[str, Any]:
        """Check a scenario against the current model, without saving it.

        Args:
            definition: As for `put_scenario`.
            path_prefix: Text that precedes the path of a field that does not fit the model.

        Returns:
            The definition, with its defaults filled in.

        Raises:
            BadRowError: If a field is invalid. The message starts with its path.
        """
        normalised = parse_definition(definition).to_json()
        check_definition(normalised, self.current, self._get_kinds(), path_prefix)
        return normalised

    def get_scenario(self, name: str) -> dict[str, Any]:
        """Read one scenario from the store.

        Args:
            name: The scenario's name.

        Returns:
            Its definition, with its `name`, `revision`, `created_at` and `updated_at`.

        Raises:
            UnknownIdError: If there is no such scenario.
        """
        check_name(name)
        if not (scenarios := registry.read_scenarios(self.store, name)):
            raise UnknownIdError(registry.format_unknown_name(name))
        return scenarios[0]

    def list_scenarios(self) -> list[dict[str, Any]]:
        """Read all scenarios from the store.

        Returns:
            Each one as from `get_scenario`, sorted by name.
        """
        return registry.read_scenarios(self.store)

    def delete_scenario(self, name: str) -> None:
        """Delete a scenario. Its recorded requests stay until their retention period ends.

        Args:
            name: The scenario's name.

        Raises:
            UnknownIdError: If there is no such scenario.
        """
        check_name(name)
        with self.store.write() as transaction:
            statement = SCENARIOS.delete().filter_by(name=name)
            if not transaction.connection.execute(statement).rowcount:
                raise UnknownIdError(registry.format_unknown_name(name))
        self.scenario_cache.refresh_scenarios()

    def run_scenario(
        self, name: str, kind: ListKind = "recommend", **arguments: Any
    ) -> ScenarioList:
        """Make a list with a scenario, and record the request.

        Args:
            name: The scenario's name.
            kind: "recommend", "group", "pick", "similar", "trending", "people" or "audience".
            **arguments: The keywords of that list, such as `user`, `members`, `item` and `n`.
                Filters and rules apply with the scenario's, and other options override its own.

        Returns:
            The list, with its `request_id` and `variant`.

        Raises:
            KithrecError: If the scenario or an id is unknown, or an option is invalid.
        """
        if kind not in LIST_KINDS:
            kinds = format_examples(LIST_KINDS, len(LIST_KINDS))
            raise KithrecError(f"`kind` is one of {kinds}, not {kind!r}.")
        scenario, model = self.scenario_cache.load_scenario(name), self.current
        plan = plan_request(scenario, kind, list_user_ids(arguments, model), arguments, model)
        # As over HTTP, a new user is served as a guest.
        defaults: dict[str, Any] = {"strict": False}
        if "rules" in plan.options:
            defaults["impression_counts"] = self.count_impressions
        result: ListResult = getattr(model, LIST_KINDS[kind][0])(**defaults | plan.options)
        item_ids = [entry["item"] for entry in result.to_records() if "item" in entry]
        record = plan.build_record(str(model.version), item_ids, result.offset + 1)
        if not self.recorder.add_record(record):
            result.notes.append(DROPPED_NOTE)
        return ScenarioList(result, plan.request_id, plan.variant, record.model_version)

    def get_scenario_stats(self, name: str) -> ScenarioStats:
        """Count each variant's requests since the scenario's last edit, and compare their rates.

        Args:
            name: The scenario's name.

        Returns:
            The `variants`, their `differences` and a `verdict`, with the fields of the HTTP reply.

        Raises:
            UnknownIdError: If there is no such scenario.
        """
        scenario = self.get_scenario(name)
        self.flush_requests()
        return compute_scenario_stats(self.store, self.current.data.scale, scenario)

    def count_impressions(self, user_ids: Sequence[str], since_time: float) -> Mapping[str, int]:
        """Count recent impressions in all scenarios. This is a value for `impression_counts`.

        Args:
            user_ids: The ids of a user or of a group's members.
            since_time: The start of the period, in Unix seconds.

        Returns:
            By item id, the highest count of any one of the users.
        """
        return self._impression_counter.count_impressions(user_ids, since_time)

    def flush_requests(self) -> None:
        """Write the queued requests now. A background thread and `close` also do so.

        Raises:
            StoreUnavailableError: If the store cannot be written. The requests stay queued.
        """
        self.recorder.flush_queue()

    def _start_scenarios(self, stack: ExitStack) -> None:
        """Start the cache and the recorder, which `stack` closes before the store."""
        self.scenario_cache = registry.ScenarioCache(self.store)
        self.recorder = stack.enter_context(closing(RequestRecorder(self.store)))
        counter = ImpressionCounter(self.store, self.recorder)
        self._impression_counter = stack.enter_context(closing(counter))
        for task in (self.scenario_cache.follow_store, self.recorder.flush_periodically):
            stack.enter_context(run_in_background(task))
