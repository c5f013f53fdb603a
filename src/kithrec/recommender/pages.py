"""Pages: several item lists, called shelves, in which no item occurs twice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kithrec.errors import KithrecError, format_examples, prefix_errors
from kithrec.io.cells import to_list
from kithrec.recommender.requests import UserSpec
from kithrec.recommender.results import ListResult

#: The method of `Recommender` for each value of a shelf's `list`.
SHELF_METHODS = {
    "recommend": "person_list",
    "similar": "similar_list",
    "trending": "trending_list",
    "group": "group_list",
    "pick": "pick_list",
}
_LISTS_WITH_USER = ("recommend", "similar", "trending")


class PageMethods:
    """A base class of `Recommender`."""

    def page(
        self, shelves: Sequence[Mapping[str, Any]], *, user: UserSpec = None
    ) -> list[ListResult]:
        """Fill several shelves in order. Each one excludes the items of the earlier ones.

        Args:
            shelves: For each shelf, `list` ("recommend", the default, "similar", "trending",
                "group" or "pick") and the keywords of the method with that name.
            user: The user of each shelf that takes one and does not name its own.

        Returns:
            One result per shelf. Its `next_cursor` omits the items of the whole page.

        Raises:
            KithrecError: If a shelf is invalid. The message starts with its index.
        """
        results: list[ListResult] = []
        page_ids: list[str] = []
        for index, shelf in enumerate(shelves):
            with prefix_errors(f"shelves.{index}"):
                results.append(self._fill_shelf(shelf, user, page_ids))
            page_ids += results[-1].ids
        return [
            replace(result, cursor=result.cursor and result.cursor.add_ids(page_ids))
            for result in results
        ]

    def _fill_shelf(self, shelf: Any, user: UserSpec, page_ids: list[str]) -> ListResult:
        if not isinstance(shelf, Mapping):
            raise KithrecError(f"A shelf is a mapping, such as {{'n': 5}}, not {shelf!r}.")
        arguments = dict(shelf)
        if (kind := arguments.pop("list", "recommend")) not in SHELF_METHODS:
            kinds = format_examples(SHELF_METHODS, len(SHELF_METHODS))
            raise KithrecError(f"`list` is one of {kinds}, not {kind!r}.")
        if kind in _LISTS_WITH_USER and arguments.get("user") is None:
            if kind == "recommend" and user is None:
                raise KithrecError("The shelf or the page needs a `user`.")
            arguments["user"] = user
        arguments["displayed_items"] = [*page_ids, *to_list(arguments.get("displayed_items") or ())]
        result: ListResult = getattr(self, SHELF_METHODS[kind])(**arguments)
        return result
