"""Helpers for tests that run on both kinds of store."""

import shutil
from pathlib import Path

import psycopg

import kithrec
from kithrec.storage.store import Store
from tests.waiting import wait_until


def open_live(path, store):
    """Return a `Live` without a trainer, so that only the test updates the model file."""
    return kithrec.Live(path, store, train=False)


def build_events(user, *item_ids, **fields):
    return [{"user": user, "item": item, **fields} for item in item_ids]


def update_and_reload(live, path, store):
    model = kithrec.update(path, store=store)
    wait_until_current(live, path)
    return model


def wait_until_current(live, path):
    version = kithrec.load(path).version
    wait_until(lambda: live.current.version == version)


def list_events(model, user):
    """Return the sorted (item, rating) of each event of `user` in a model or a model file."""
    data = (kithrec.load(model) if isinstance(model, Path) else model).data
    rows = data.tables().ratings.filter(user=user).select("item", "rating").rows()
    return sorted(rows, key=str)


def fetch_store_rows(store, statement):
    with Store(store) as opened, opened.read() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(statement)]


def copy_store(source, target):
    """Replace the database `target` by a copy of `source`. Neither may be open."""
    if "://" not in source:
        shutil.copy(source, target)
        return
    source_name, target_name = (
        psycopg.conninfo.conninfo_to_dict(url)["dbname"] for url in (source, target)
    )
    with psycopg.connect(source, dbname="postgres", autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {target_name} WITH (FORCE)")
        connection.execute(f"CREATE DATABASE {target_name} TEMPLATE {source_name}")


def derive_address(store, suffix):
    """Return the address of another database beside `store`."""
    return store.replace("?", f"_{suffix}?") if "://" in store else f"{store}.{suffix}"
