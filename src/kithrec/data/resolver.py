"""Resolving the ids and titles in a request to indices in a `Dataset`."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from kithrec.data.dataset import Dataset
from kithrec.data.vocabulary import UNKNOWN, Vocabulary
from kithrec.errors import KithrecError, UnknownIdError, format_examples, format_suggestions
from kithrec.io.cells import to_id

#: An error lists at most this many of the items that share a title.
MAX_LISTED_ITEMS = 8
MAX_SUGGESTIONS = 3


@dataclass
class Resolver:
    """Resolves the names in one request, and collects its notes.

    If `strict`, an unknown name raises an error that suggests similar names. Otherwise it adds a
    note without suggestions, which would reveal other users' ids.
    """

    data: Dataset
    strict: bool = True
    notes: list[str] = field(default_factory=list)

    def raise_or_note(self, problem: str, outcome: str = "It was left out.") -> None:
        """Raise `KithrecError` with `problem` if `strict`, or else note it with `outcome`."""
        if self.strict:
            raise KithrecError(problem)
        self.notes.append(f"{problem} {outcome}")

    def resolve_id(self, entity_name: str, ids: Vocabulary, value: Any) -> int:
        """Return the index of `value` in `ids`, or `UNKNOWN` unless `strict`.

        `entity_name`, such as "user", is for the error message.
        """
        text = to_id(value)
        if (index := ids.get_index(text)) == UNKNOWN and self.strict:
            hint = format_suggestions(text, ids.visible_ids)
            raise UnknownIdError(f"Unknown {entity_name} {format_examples([text])}.{hint}")
        return index

    def resolve_item(self, value: Any) -> int:
        """Return the index of the item whose id, or else title, or else alias is `value`.

        Unless `strict`, an unknown or ambiguous `value` adds a note and returns `UNKNOWN`.
        """
        data, text = self.data, to_id(value)
        if (index := data.items.get_index(text)) != UNKNOWN:
            if data.catalogue.titles and text.isdecimal():
                self._note_title_collision(text, index)
            return index
        matches = data.catalogue.title_index.find_items(text)
        if len(matches) == 1:
            return matches[0]
        if matches:
            listing = self._format_items(matches)
            self.raise_or_note(f"Several items are called {format_examples([text])}: {listing}.")
        elif text in data.catalogue.alias_indices:
            return data.catalogue.alias_indices[text]
        elif self.strict:
            raise UnknownIdError(
                f"Unknown item {format_examples([text])}.{self._suggest_items(text)}"
            )
        else:
            self.notes.append(f"Unknown item {format_examples([text])} was left out.")
        return UNKNOWN

    def require_item(self, value: Any) -> int:
        """Return the index of an item that the request cannot do without.

        Raises:
            KithrecError: If `value` is unknown or ambiguous, even without `strict`.
        """
        resolver = replace(self, notes=[])
        if (index := resolver.resolve_item(value)) == UNKNOWN:
            raise UnknownIdError(
                re.sub(r"( It)? was left out\.$", "", resolver.notes[-1]).rstrip(".") + "."
            )
        self.notes += resolver.notes
        return index

    def _suggest_items(self, text: str) -> str:
        """Return a hint with the titles that contain `text`, or else similarly spelt names."""
        titles = self.data.catalogue.titles or ()
        pattern = re.compile(rf"(?i)\b{re.escape(text)}\b")
        matches = [index for index, title in enumerate(titles) if title and pattern.search(title)]
        if text and matches:
            return f" Did you mean {self._format_items(matches, MAX_SUGGESTIONS)}?"
        return format_suggestions(text, [*self.data.items, *filter(None, titles)])

    def _note_title_collision(self, text: str, index: int) -> None:
        """Add a note if `text`, the id of the item at `index`, is also another item's title."""
        titled_items = self.data.catalogue.numeric_titles.get(text, ())
        if other_items := [item for item in titled_items if item != index]:
            self.notes.append(
                f"{format_examples([text])} was taken as an id. It is also the title of "
                f"{self._format_items(other_items)}."
            )

    def _format_items(self, items: list[int], max_count: int = MAX_LISTED_ITEMS) -> str:
        """Return the titles and ids of the `max_count` of `items` that have the most rows."""
        ids, titles = self.data.item_labels
        items = sorted(items, key=lambda item: -self.data.item_counts[item])
        labels = (
            f"{format_examples([titles[item]])} (id {ids[item][:60]})" for item in items[:max_count]
        )
        omitted_count = len(items) - max_count
        return ", ".join(labels) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
