"""`Live`: a model that takes durable writes, each of which shapes the next list."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from kithrec.data.tombstones import hash_user_id
from kithrec.errors import BadRowError, KithrecError, StoreUnavailableError
from kithrec.io.cells import to_id
from kithrec.io.kinds import Meaning
from kithrec.online.background import run_in_background, start_supervisor
from kithrec.online.merging import append_merge
from kithrec.online.parser import TableName, parse_ids, validate_records
from kithrec.online.reloader import Reloader
from kithrec.online.scenarios.methods import ScenarioMethods
from kithrec.online.snapshot import Snapshot
from kithrec.online.writer import WriteRequest
from kithrec.recommender.facade import Recommender
from kithrec.recommender.lifecycle import CustomModel
from kithrec.replies.writes import Receipt
from kithrec.storage.merges import find_accounts, find_visitors
from kithrec.storage.store_schema import ERASURES
from kithrec.storage.transaction import WriteTransaction
from kithrec.training.jobs import open_model_store
from kithrec.training.policy import DEFAULT_INTERVAL_SECONDS

type Records = Iterable[Mapping[str, Any]]
POLL_SECONDS = 0.1
#: The fraction of the time that updating trends may take.
TREND_TIME_FRACTION = 0.1
#: With this many rows in the snapshot, writes are refused until the trainer has caught up.
MAX_SNAPSHOT_ROWS = 3_000_000
_logger = logging.getLogger("kithrec")


class Live(ScenarioMethods):
    """A model file and a store, kept in step by background threads until `close`.

    Any number of instances and servers may share a store.

    Args:
        path: The model file.
        store: A SQLite path or a PostgreSQL address. A missing store is created.
        model: The class of a custom model.
        fold_every: The seconds that a stored row waits before the trainer updates the model.
        retention: The days after which the trainer deletes an event. None keeps all events.
        request_retention: The days after which the trainer deletes a recorded request or an
            impression. The default is 90, and a shorter `retention` applies to them too.
        train: Whether to run the trainer. If false, the model file is only read.
        copy_directory: For a server's workers: the directory of the process that supervises them.

    Raises:
        KithrecError: If the model or the store cannot be opened, or they do not belong together.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        store: str | os.PathLike[str],
        *,
        model: CustomModel = None,
        fold_every: float = DEFAULT_INTERVAL_SECONDS,
        retention: float | None = None,
        request_retention: float | None = None,
        train: bool = True,
        copy_directory: Path | None = None,
    ) -> None:
        for name, days in (("retention", retention), ("request_retention", request_retention)):
            if days is not None and not train:
                raise KithrecError(f"`{name}` is applied by the trainer, so it needs `train=True`.")
        path = Path(path).expanduser()
        self._lock, self._write_queue = threading.RLock(), deque[WriteRequest]()
        self._snapshot: Snapshot
        #: False while the store cannot be read.
        self.is_store_up = True
        with ExitStack() as stack:
            if copy_directory is None:
                supervisor = start_supervisor(
                    path, store, model, fold_every, retention, request_retention, train
                )
                copy_directory = stack.enter_context(supervisor)
            self.store = stack.enter_context(
                open_model_store(store, path, create=path.is_file(), lazy=True)
            )
            self.reloader = Reloader(path, model, copy_directory, self._adopt_model)
            for task in (self.reloader.watch_file, self._follow_store):
                stack.enter_context(run_in_background(task))
            self._start_scenarios(stack)
            self._executor = stack.enter_context(ThreadPoolExecutor(1, "kithrec"))
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the queued writes, record the queued requests, and stop the background threads."""
        self._exit_stack.close()

    @property
    def current(self) -> Recommender:
        """The model with all writes so far. Read it again for each request."""
        return self._snapshot.current

    @property
    def pending_row_count(self) -> int:
        """The number of stored rows that the model file does not include yet."""
        return self._snapshot.pending_row_count

    @property
    def offset(self) -> int:
        """The store offset up to which `current` has seen all rows."""
        return self._snapshot.checkpoint.offset

    def add_events(self, events: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store events durably: all of them or none.

        Args:
            events: Mappings or a frame with `user` and `item`, and optionally `kind`, `rating`,
                `time`, `id` and `request_id`. An event with an id or a time counts only once.
            idempotency_key: A unique name for this batch. A second call with it stores nothing.

        Returns:
            The number of stored rows, and notes.

        Raises:
            BadRowError: If a row is invalid, or `idempotency_key` named a different batch.
            StoreUnavailableError: If the store cannot be written. Repeat the call later.
        """
        return self.submit("events", validate_records("events", events), idempotency_key).result()

    def add_links(self, links: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store links, as `add_events` stores events.

        Args:
            links: Rows with `user`, `friend` and optionally `weight`, where 0 removes the link.
            idempotency_key: As for `add_events`.

        Returns:
            The number of stored rows, and notes.
        """
        return self.submit("links", validate_records("links", links), idempotency_key).result()

    def add_items(self, items: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store item attributes, as `add_events` stores events.

        Args:
            items: Rows with `item` and any columns. None clears a value.
            idempotency_key: As for `add_events`.

        Returns:
            The number of stored rows, and notes.
        """
        return self.submit("items", validate_records("items", items), idempotency_key).result()

    def add_blocks(self, blocks: Records, *, idempotency_key: str | None = None) -> Receipt:
        """Store blocks, as `add_events` stores events. A block holds in both directions.

        Args:
            blocks: Rows with `user`, `blocked` and optionally `active`, where False lifts a block.
            idempotency_key: As for `add_events`.

        Returns:
            The number of stored rows, and notes.
        """
        return self.submit("blocks", validate_records("blocks", blocks), idempotency_key).result()

    def merge(self, visitor: Any, into: Any) -> Receipt:
        """Move the rows of an anonymous id to an account. Repeating the call changes nothing.

        Args:
            visitor: The anonymous id. Later rows with it are stored under the account.
            into: The account's id, which may be new.

        Returns:
            A receipt whose `stored` is 1, or 0 with a note.

        Raises:
            BadRowError: If an id is invalid, `visitor` was merged into another account, `into`
                was erased, or the merge would form a cycle.
            StoreUnavailableError: If the store cannot be written. Repeat the call later.
        """
        (visitor_id,), (account_id,) = parse_ids([visitor], "from"), parse_ids([into], "into")
        with self._lock:
            with self._begin_write() as transaction:
                receipt = append_merge(transaction, self._snapshot, visitor_id, account_id)
            self._snapshot = self._snapshot.advance_to_head(self.store, transaction.head)
        return receipt

    def erase(self, user: Any) -> Receipt:
        """Delete a user from the store, rooms and lists now, and from the model at its next update.

        Args:
            user: The user's id. Later rows with it, or with an id merged into it, are dropped.

        Returns:
            A receipt, with a note if the user was unknown.

        Raises:
            BadRowError: If `user` is not a valid id, or was merged into an account.
            StoreUnavailableError: If the store cannot be written. Repeat the call later.
        """
        if not (user_id := to_id(user)) or "\0" in user_id:
            raise BadRowError("user: expected an id, as text or an integer, without U+0000.")
        with self._lock:
            with self._begin_write() as transaction:
                if find_accounts(transaction.connection, [user_id]):
                    raise BadRowError("user: this id was merged into an account. Erase that one.")
                user_ids = [user_id, *find_visitors(transaction.connection, [user_id])]
                is_known = (
                    transaction.erase_users([user_id]) > 0 or user_id in self.current.data.users
                )
            self._snapshot.apply(ERASURES, [(hash_user_id(erased), True) for erased in user_ids])
            self._snapshot.checkpoint = transaction.head.checkpoint
        self.store.database.truncate_wal()
        notes = [] if is_known else ["No such user is known. Their rows will be refused."]
        return Receipt(1, notes)

    def submit(
        self, table_name: TableName, records: list[Any], idempotency_key: str | None = None
    ) -> Future[Receipt]:
        """Queue `records`, whose types are already validated, for the next transaction.

        Args:
            table_name: The store table to write to.
            records: The rows of the write.
            idempotency_key: A key that identifies a retry of the same write.

        Returns:
            A future that resolves once the rows are durable.

        Raises:
            StoreUnavailableError: If too many rows are pending for the trainer.
        """
        if self.pending_row_count >= MAX_SNAPSHOT_ROWS:
            raise StoreUnavailableError(
                f"The limit of {MAX_SNAPSHOT_ROWS:,} rows are waiting for the trainer. See its log."
            )
        self._write_queue.append(request := WriteRequest(table_name, records, idempotency_key))
        self._executor.submit(self._flush_write_queue)
        return request.future

    def catch_up(self) -> None:
        """Apply the rows that other processes have written."""
        with self._lock:
            self._snapshot = self._snapshot.advance_to_head(self.store, self.store.read_head())

    def _get_kinds(self) -> Mapping[str, Meaning]:
        return self._snapshot.users.reading.kinds

    @contextmanager
    def _begin_write(self) -> Iterator[WriteTransaction]:
        """Yield a transaction at whose head the snapshot is. The caller holds `_lock`."""
        with self.store.write() as transaction:
            self._snapshot = self._snapshot.advance_to_head(self.store, transaction.head)
            yield transaction

    def _flush_write_queue(self) -> None:
        requests = []
        for request in [self._write_queue.popleft() for _ in range(len(self._write_queue))]:
            if request.future.set_running_or_notify_cancel():
                try:
                    request.parse(self._snapshot)
                    requests.append(request)
                except Exception as error:
                    request.future.set_exception(error)
        try:
            results = self._commit_requests(requests) if requests else []
        except Exception as error:
            results = [error] * len(requests)
        for request, result in zip(requests, results, strict=True):
            if isinstance(result, Exception):
                request.future.set_exception(result)
            else:
                request.future.set_result(result)

    def _commit_requests(self, requests: list[WriteRequest]) -> list[Receipt | Exception]:
        with self._lock:
            with self._begin_write() as transaction:
                snapshot = self._snapshot
                results: list[Receipt | Exception] = [
                    request.append(transaction, snapshot.tombstones) for request in requests
                ]
            if any(request.is_partly_stored for request in requests):
                with suppress(StoreUnavailableError):  # The rows are committed all the same.
                    self._snapshot = snapshot.advance_to_head(self.store, transaction.head)
            else:
                for request in requests:
                    snapshot.apply(request.table, request.rows)
                snapshot.checkpoint = transaction.head.checkpoint
        return results

    def _adopt_model(self, model: Recommender) -> None:
        """Serve `model` with the rows beyond its checkpoint, or raise if it cannot be trusted."""
        snapshot = Snapshot(model)
        try:
            head = self.store.read_head()
            if model.data.journal is not None or not snapshot.is_valid(self.store, head):
                raise KithrecError(
                    f"The model does not match the store {self.store.database.name}. "
                    "A trainer must rebuild it first."
                )
            snapshot = snapshot.advance_to_head(self.store, head)
            snapshot.update_trends()
            with self._lock:  # No write may fall between the two snapshots.
                self._snapshot = snapshot.advance_to_head(self.store, self.store.read_head())
        except StoreUnavailableError as error:
            if hasattr(self, "_snapshot"):
                raise
            self._snapshot = snapshot
            self._report_store_error(error)

    def _follow_store(self, stop: threading.Event) -> None:
        next_trend_time = 0.0
        while not stop.wait(POLL_SECONDS):
            try:
                self.catch_up()
            except KithrecError as error:
                self._report_store_error(error)
            else:
                self.is_store_up = True
            if (start_time := time.monotonic()) >= next_trend_time:
                with self._lock:
                    self._snapshot.update_trends()
                next_trend_time = start_time + (time.monotonic() - start_time) / TREND_TIME_FRACTION

    def _report_store_error(self, error: KithrecError) -> None:
        if self.is_store_up:
            _logger.error("Serving lists without the latest writes, and retrying: %s", error)
        self.is_store_up = False
