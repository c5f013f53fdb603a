"""The `purge` command."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from kithrec.cli.flags import declare_flag
from kithrec.cli.store_flags import RequiredStore
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError

#: As Unix seconds, a smaller number is before 1974, so it is more likely a year or a date.
_MIN_UNIX_TIME = 10**8


def purge(
    *,
    store: RequiredStore,
    user: Annotated[
        list[str] | None, declare_flag(None, "Rows of this user.", metavar="ID")
    ] = None,
    item: Annotated[
        list[str] | None, declare_flag(None, "Rows of this item.", metavar="ID")
    ] = None,
    received_since: Annotated[
        str | None, declare_flag(None, "Rows that arrived at or after this time.", metavar="TIME")
    ] = None,
    received_until: Annotated[
        str | None, declare_flag(None, "Rows that arrived before this time.", metavar="TIME")
    ] = None,
    dry_run: Annotated[bool, declare_flag(None, "Only count the rows.", "--dry-run")] = False,
) -> None:
    """Delete the rows of a store that match all filters, as if they had never been sent."""
    from kithrec.io.cells import to_ids
    from kithrec.storage.store import Store

    since = _parse_time(received_since, "--received-since")
    until = _parse_time(received_until, "--received-until")
    if not (user or item) and since is None and until is None:
        raise KithrecError("Give --user, --item, --received-since or --received-until.")
    if since is not None and until is not None and since >= until:
        raise KithrecError("--received-since must be before --received-until.")
    with Store(store) as opened:
        counts = opened.purge(to_ids(user or ()), to_ids(item or ()), since, until, dry_run)
    summary = ", ".join(f"{count:,} row(s) of {name}" for name, count in counts.items() if count)
    if not summary:
        print_message("No row matches.")
    elif dry_run:
        print_message(f"Would delete {summary}.")
    else:
        print_message(
            f"Deleted {summary}. A running trainer now rebuilds the model; or run `kithrec train`."
        )


def _parse_time(text: str | None, flag_name: str) -> float | None:
    """Return Unix seconds for such a number, or for an ISO 8601 time, which defaults to UTC."""
    if text is None:
        return None
    with suppress(ValueError):
        if _MIN_UNIX_TIME <= float(text) < 100 * _MIN_UNIX_TIME:
            return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise KithrecError(
            f"{flag_name} takes a time such as 2027-01-31T20:15:00Z, or Unix seconds, not {text!r}."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
