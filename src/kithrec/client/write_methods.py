"""The methods of `Client` that write rows to the store."""

from collections.abc import Iterable, Mapping
from typing import Any

from kithrec.client.session import Session, parse_reply, quote_segment
from kithrec.errors import BadRowError
from kithrec.replies.writes import Receipt

type Records = Iterable[Mapping[str, Any]]


class WriteMethods(Session):
    def add_events(self, events: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store events, in one transaction.

        Args:
            events: Rows with `user` and `item`, and optionally `kind`, `rating`, `time`, `id`
                and `request_id`.
            idempotency_key: A unique name for this batch. The default is random.

        Returns:
            The number of rows stored, and any notes.
        """
        return self._write_rows("events", {"events": events}, idempotency_key)

    def add_links(self, links: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store who follows whom, in one transaction.

        Args:
            links: Rows with `user` and `friend`. A `weight` of 0 removes the link.
            idempotency_key: A unique name for this batch. The default is random.

        Returns:
            The number of rows stored, and any notes.
        """
        return self._write_rows("links", {"links": links}, idempotency_key)

    def add_items(self, items: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Add items or change their columns, in one transaction.

        Args:
            items: Rows with `item` and any columns. None clears a value.
            idempotency_key: A unique name for this batch. The default is random.

        Returns:
            The number of rows stored, and any notes.
        """
        return self._write_rows("items", {"items": items}, idempotency_key)

    def add_blocks(self, blocks: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store who blocks whom, in one transaction.

        Args:
            blocks: Rows with `user` and `blocked`. An `active` of false removes the block.
            idempotency_key: A unique name for this batch. The default is random.

        Returns:
            The number of rows stored, and any notes.
        """
        return self._write_rows("blocks", {"blocks": blocks}, idempotency_key)

    def merge_visitor(self, visitor: Any, into: Any) -> Receipt:
        """Move an anonymous visitor's events to an account. A repeat changes nothing.

        Args:
            visitor: The anonymous id.
            into: The account's id.

        Returns:
            The number of rows stored, and any notes.
        """
        return self._write_rows("merge", {"from": visitor, "into": into}, None)

    def erase_user(self, user: Any) -> Receipt:
        """Erase a user from the store and all lists now, and from the model file next.

        Args:
            user: The user's id.

        Returns:
            The receipt, with any notes.
        """
        path = f"users/{quote_segment(user)}"
        return parse_reply(Receipt, self._send_request("DELETE", path, invalid=BadRowError))
