"""The rules of a merge: when it is refused or ignored, and which links and blocks result."""

from collections.abc import Mapping

from kithrec.data.social.blocks import Pair
from kithrec.data.tombstones import hash_user_id
from kithrec.errors import BadRowError
from kithrec.online.snapshot import Snapshot
from kithrec.replies.writes import Receipt
from kithrec.storage.bulk import Row
from kithrec.storage.merges import find_accounts, move_visitor, read_pair_states
from kithrec.storage.store_schema import BLOCKS, LINKS
from kithrec.storage.transaction import WriteTransaction


def append_merge(
    transaction: WriteTransaction, snapshot: Snapshot, visitor: str, into: str
) -> Receipt:
    """Merge `visitor` into the account of `into`. `snapshot` must be at the transaction's head."""
    connection = transaction.connection
    accounts = find_accounts(connection, [visitor, into])
    account = accounts.get(into, into)
    if visitor in (into, account):
        raise BadRowError("into: this is the visitor's own id, or was merged into it.")
    if hash_user_id(visitor) in snapshot.tombstones:
        return Receipt(0, ["The visitor was erased, so there is nothing to merge."])
    if accounts.get(visitor) == account:
        return Receipt(0, ["This merge is already stored."])
    if visitor in accounts:
        raise BadRowError("from: this id was already merged into another account.")
    if hash_user_id(account) in snapshot.tombstones:
        raise BadRowError("into: this user was erased. Erase the visitor too, or readmit the user.")

    links: dict[Pair, float] = {}
    blocks: dict[Pair, float] = {}
    for user in (visitor, account):
        links |= snapshot.users.list_fitted_links(user) | read_pair_states(connection, LINKS, user)
        blocks |= read_pair_states(connection, BLOCKS, user)
    pair_rows = {
        LINKS: _combine_pairs(links, visitor, account),
        BLOCKS: _combine_pairs(blocks, visitor, account),
    }
    move_visitor(transaction, visitor, account, pair_rows)
    return Receipt(1)


def _combine_pairs(values: Mapping[Pair, float], visitor: str, account: str) -> list[Row]:
    """Return a row for `account` for each pair of `visitor`, with the larger of their values.

    A value of 0 is written too, because it overrides the visitor's link in a source table.
    """
    rows: list[Row] = []
    for pair, value in sorted(values.items()):
        if visitor in pair and account not in pair:
            left, right = (account if user == visitor else user for user in pair)
            rows.append((left, right, max(value, values.get((left, right), 0))))
    return rows
