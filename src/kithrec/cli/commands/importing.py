"""The `import` command."""

from kithrec.cli.data_flags import DataFlags
from kithrec.cli.flags import RatingsFiles
from kithrec.cli.store_flags import RequiredStore
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError


def import_tables(ratings: RatingsFiles = None, *, store: RequiredStore, data: DataFlags) -> None:
    """Add tables to a store, which is created if it is missing. A repeated file counts once."""
    from kithrec.data.ingest_config import DataOptions
    from kithrec.storage.store import Store
    from kithrec.training.importing import import_sources

    options = data.to_keyword_arguments()
    forget_users = options.pop("forget_users")
    sources = {"ratings": data.collect_ratings(ratings, required=False) or None}
    sources |= {name: options.pop(name) for name in ("links", "items", "groups", "group_history")}
    if not any(sources.values()):
        raise KithrecError("Nothing to import: give ratings, --links, --items or --groups.")
    with Store(store, create=True) as opened:
        row_count, notes = import_sources(opened, sources, forget_users, DataOptions(**options))
    for note in notes:
        print_message(note)
    print_message(f"Stored {row_count:,} new row(s) in {opened.database.name}.")
