"""What the routes share: the model, the store if there is one, the queues and the metrics."""

import time
from contextlib import ExitStack
from pathlib import Path

from fastapi import HTTPException

from kithrec.online.background import run_in_background
from kithrec.online.live import Live
from kithrec.online.reloader import Reloader
from kithrec.recommender.facade import Recommender
from kithrec.server.monitoring import Monitor
from kithrec.server.queues import RequestQueues
from kithrec.server.settings import Settings


class Service:
    """The state of one worker process. Creating it loads and warms the model."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.monitor, self.queues = settings, Monitor(), RequestQueues()
        self._exit_stack, self._live = ExitStack(), None
        path = Path(settings.model_path)
        copy_directory = Path(settings.shared_directory) if settings.shared_directory else None
        if settings.store is None:
            self._reloader = Reloader(path, settings.own_model, copy_directory)
            self._exit_stack.enter_context(run_in_background(self._reloader.watch_file))
        else:
            live = Live(
                path,
                settings.store,
                model=settings.own_model,
                fold_every=settings.fold_every,
                retention=settings.retention,
                request_retention=settings.request_retention,
                train=settings.train,
                copy_directory=copy_directory,
            )
            self._live, self._reloader = self._exit_stack.enter_context(live), live.reloader
        self._reloader.on_reload = lambda outcome: self.monitor.reloads.labels(outcome).inc()

    @property
    def current(self) -> Recommender:
        return (self._live or self._reloader).current

    @property
    def has_store(self) -> bool:
        return self._live is not None

    @property
    def live(self) -> Live:
        if self._live is None:
            raise HTTPException(403, "Writes are off. Start the server with --store.")
        return self._live

    def require_people_search(self) -> None:
        if not self.settings.is_user_search_enabled:
            raise HTTPException(403, "Searching for people is off. See --people-search.")

    def read_gauges(self) -> dict[str, float]:
        gauges = {"model_age_seconds": time.time() - self._reloader.modified_time}
        if (live := self._live) is not None:
            gauges |= {"events_waiting": live.pending_row_count, "store_up": live.is_store_up}
        return gauges

    def close(self) -> None:
        self.queues.close()
        self._exit_stack.close()
