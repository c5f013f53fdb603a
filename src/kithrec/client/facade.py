"""`Client`, with its methods for search and for the server's status."""

from collections.abc import Iterable
from typing import Any

from kithrec.client.list_methods import ListMethods
from kithrec.client.scenario_methods import ScenarioMethods
from kithrec.client.session import parse_reply, quote_segment
from kithrec.client.write_methods import WriteMethods
from kithrec.replies.lists import Column, Named
from kithrec.replies.stats import ModelStatus
from kithrec.replies.status import ModelReply, StatusReply
from kithrec.replies.users import UserReply


class Client(ListMethods, WriteMethods, ScenarioMethods):
    """A client of one kithrec server, which threads may share.

    Every method can raise `KithrecError` with the server's message. It is an `UnknownIdError` for
    an unknown id or scenario, a `BadRowError` for an invalid write, and a `StoreUnavailableError`
    or a `ServerUnavailableError` when the retries have not succeeded.
    """

    def search_items(self, query: str, n: int = 10) -> list[Named]:
        """Find the items whose title or id contains every word of `query`.

        Args:
            query: The words.
            n: The maximum number of results.

        Returns:
            The items, the most popular first.
        """
        return self._get_reply(list[Named], "items", q=query, n=n)

    def look_up_items(self, items: Iterable[Any]) -> list[Named]:
        """Read the titles of items.

        Args:
            items: The items' ids.

        Returns:
            The items. An unknown id is omitted.
        """
        response = self._send_request("POST", "items/lookup", {"items": items})
        return parse_reply(list[Named], response)

    def search_users(self, query: str, n: int = 10) -> list[str]:
        """Find the users whose id contains every word of `query`.

        Args:
            query: The words.
            n: The maximum number of results.

        Returns:
            The users' ids.
        """
        return self._get_reply(list[str], "users", q=query, n=n)

    def get_user(self, user: Any, n: int = 1000) -> UserReply:
        """Read what is stored about a user.

        Args:
            user: The user's id.
            n: The maximum number of events, and of links.

        Returns:
            The user's latest rows.
        """
        return self._get_reply(UserReply, f"users/{quote_segment(user)}", n=n)

    def list_columns(self) -> list[Column]:
        """List the item columns that `where` can filter on.

        Returns:
            Each column's name, kind and values.
        """
        return self._get_reply(list[Column], "columns")

    def get_model(self) -> ModelReply:
        """Describe the served model and the server's limits.

        Returns:
            The model's name, options, version and size.
        """
        return self._get_reply(ModelReply, "model")

    def get_model_status(self) -> ModelStatus:
        """Read how current and how accurate the served model is.

        Returns:
            The model's age, pending rows and validation score.
        """
        return self._get_reply(ModelStatus, "dashboard/model")

    def get_metrics(self) -> str:
        """Read the server's metrics.

        Returns:
            The metrics in Prometheus's text format.
        """
        return self._send_request("GET", "metrics").text

    def check_health(self) -> None:
        """Raise `KithrecError` unless the server's process responds."""
        self._get_reply(StatusReply, "health")

    def check_readiness(self) -> None:
        """Raise `KithrecError` unless the server can serve lists."""
        self._get_reply(StatusReply, "ready")
