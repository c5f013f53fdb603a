"""Recommendations for people, and fair ones for groups of friends."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kithrec.client.facade import Client as Client
    from kithrec.compute.blocks import Workers as Workers
    from kithrec.data.dataset import Dataset as Dataset
    from kithrec.errors import KithrecError as KithrecError
    from kithrec.evaluation.experiment import evaluate as evaluate
    from kithrec.evaluation.experiment import write_splits as write_splits
    from kithrec.evaluation.metrics import score_lists as score_lists
    from kithrec.evaluation.tuning import tune as tune
    from kithrec.io.sql import Query as Query
    from kithrec.io.writer import write_table as write_table
    from kithrec.models.base import Model as Model
    from kithrec.online.live import Live as Live
    from kithrec.options import Options as Options
    from kithrec.recommender.facade import Recommender as Recommender
    from kithrec.recommender.lifecycle import fit as fit
    from kithrec.recommender.lifecycle import load as load
    from kithrec.recommender.lifecycle import update as update
    from kithrec.recommender.lifecycle import upgrade as upgrade
    from kithrec.recommender.requests import Guest as Guest
    from kithrec.recommender.requests import User as User
    from kithrec.strategies.base import Selection as Selection
    from kithrec.strategies.base import Strategy as Strategy

__version__ = "0.3.0"

# Imported on first use, so that `kithrec --help` loads nothing heavy.
_EXPORT_MODULES = {
    "Client": "client.facade",
    "Workers": "compute.blocks",
    "Dataset": "data.dataset",
    "Query": "io.sql",
    "write_table": "io.writer",
    "KithrecError": "errors",
    "evaluate": "evaluation.experiment",
    "write_splits": "evaluation.experiment",
    "score_lists": "evaluation.metrics",
    "tune": "evaluation.tuning",
    "Live": "online.live",
    "Model": "models.base",
    "Options": "options",
    "Recommender": "recommender.facade",
    "fit": "recommender.lifecycle",
    "load": "recommender.lifecycle",
    "update": "recommender.lifecycle",
    "upgrade": "recommender.lifecycle",
    "Guest": "recommender.requests",
    "User": "recommender.requests",
    "Selection": "strategies.base",
    "Strategy": "strategies.base",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'kithrec' has no attribute {name!r}")
    return getattr(import_module(f"kithrec.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_EXPORT_MODULES)
