"""The methods of `Client` that manage scenarios and read their statistics."""

from collections.abc import Mapping
from typing import Any

from kithrec.client.session import Session, parse_reply, quote_segment
from kithrec.replies.scenarios import ScenarioReply, ScenariosReply
from kithrec.replies.stats import CatalogueCoverage, EventCounts, ScenarioStats


class ScenarioMethods(Session):
    def put_scenario(
        self, name: str, definition: Mapping[str, Any] | ScenarioReply
    ) -> ScenarioReply:
        """Create or replace a scenario.

        Args:
            name: The scenario's name.
            definition: The body of `PUT /v1/scenarios/NAME`, or an edited result of
                `get_scenario`. With a `revision` that is not the stored one, it is refused.

        Returns:
            The stored scenario, with its defaults.
        """
        is_conditional = dict(definition).get("revision") is not None
        path = f"scenarios/{quote_segment(name)}"
        response = self._send_request("PUT", path, definition, is_idempotent=not is_conditional)
        return parse_reply(ScenarioReply, response)

    def get_scenario(self, name: str) -> ScenarioReply:
        """Read a scenario.

        Args:
            name: The scenario's name.

        Returns:
            The stored scenario.
        """
        return self._get_reply(ScenarioReply, f"scenarios/{quote_segment(name)}")

    def list_scenarios(self) -> list[ScenarioReply]:
        """Read all scenarios.

        Returns:
            The stored scenarios.
        """
        return self._get_reply(ScenariosReply, "scenarios").scenarios

    def delete_scenario(self, name: str) -> None:
        """Delete a scenario.

        Args:
            name: The scenario's name.
        """
        # A repeat would report the deleted scenario as unknown.
        self._send_request("DELETE", f"scenarios/{quote_segment(name)}", is_idempotent=False)

    def get_scenario_stats(self, name: str) -> ScenarioStats:
        """Compare a scenario's variants.

        Args:
            name: The scenario's name.

        Returns:
            Each variant's counts and rate, their differences, and the verdict.
        """
        return self._get_reply(ScenarioStats, f"scenarios/{quote_segment(name)}/stats")

    def count_daily_events(self, days: int = 30) -> EventCounts:
        """Count the stored events by their day of arrival.

        Args:
            days: The number of latest days.

        Returns:
            The count for each day.
        """
        return self._get_reply(EventCounts, "dashboard/events", days=days)

    def get_coverage(self, days: int = 30) -> CatalogueCoverage:
        """Measure the share of the catalogue that recorded lists contained.

        Args:
            days: The number of latest days.

        Returns:
            The coverage, overall and by scenario.
        """
        return self._get_reply(CatalogueCoverage, "dashboard/coverage", days=days)
