"""The `demo` command."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

from kithrec.cli.commands.serve import Port, require_serve_extra, start_server
from kithrec.cli.flags import Seed, WorkerFlags, declare_flag
from kithrec.cli.list_commands.group import show_members
from kithrec.cli.terminal import print_message, show_table
from kithrec.errors import KithrecError

if TYPE_CHECKING:
    from kithrec.recommender.facade import Recommender


def demo(
    write: Annotated[
        Path | None,
        declare_flag(None, "Write the demo tables here as templates.", metavar="DIRECTORY"),
    ] = None,
    serve: Annotated[
        bool, declare_flag(None, "Serve the page, a room and the API.", "--serve")
    ] = False,
    port: Port = 8000,
    seed: Seed = 0,
) -> None:
    """Fit a small synthetic data set, and show a user's list and a group's."""
    import kithrec
    from kithrec.data.demo import DEMO_GROUP, demo_tables

    if serve:
        require_serve_extra()
    tables = demo_tables(abs(seed))
    if write is not None:
        paths = {name: write / f"{name}.csv" for name in tables}
        for path in filter(Path.exists, paths.values()):
            raise KithrecError(f"{path} already exists. Choose another directory.")
        write.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            kithrec.write_table(table, paths[name])
        print_message(f"Wrote {', '.join(path.name for path in paths.values())} to {write}.")
        return
    data = kithrec.Dataset.load(
        tables["ratings"], links=tables["links"], items=tables["items"], groups=tables["groups"]
    )
    print_message(f"A synthetic town: {data.user_count} people, {len(data.items)} invented films.")
    with WorkerFlags().open_workers() as workers:
        model = kithrec.fit(data, seed=seed, workers=workers)
    if serve:
        _serve_demo(model, port, abs(seed))
        return
    genres = tables["items"].select("item", "category")
    displayed_columns = ("rank", "title", "category", "reason")
    user_list = model.recommend(DEMO_GROUP[0], n=5, explain=True)
    show_table(
        user_list.join(genres, on="item").sort("rank").select(displayed_columns),
        f"For {DEMO_GROUP[0]}",
    )
    group_result = model.group_list(DEMO_GROUP, n=6, explain=True)
    title = f"For {', '.join(DEMO_GROUP[:-1])} and {DEMO_GROUP[-1]}, whose taste differs"
    show_table(
        group_result.table.join(genres, on="item").sort("rank").select(displayed_columns), title
    )
    show_members(group_result)
    print_message("Next: `kithrec demo --write town` saves these files as templates for your own.")


def _serve_demo(model: Recommender, port: int, seed: int) -> None:
    from kithrec.data.demo import DEMO_GROUP
    from kithrec.online.analytics.demo_traffic import record_demo_traffic
    from kithrec.recommender.lifecycle import load
    from kithrec.rooms.repository import format_key, open_room
    from kithrec.storage.store import Store

    with tempfile.TemporaryDirectory(prefix="kithrec-") as directory:
        path, address = Path(directory, "town.kith"), str(Path(directory, "town.db"))
        model.save(path)
        with Store(address, create=True) as store:
            room = open_room(store, "demo", None, list(DEMO_GROUP))
            record_demo_traffic(store, load(path), seed)

        def print_links(port: int) -> None:
            member_query = urlencode([("member", name) for name in DEMO_GROUP])
            print_message(f"Serving on http://127.0.0.1:{port}/#{member_query}")
            print_message(
                f"Their room is at "
                f"http://127.0.0.1:{port}/host#{format_key(room, room.host_secret)}"
            )
            print_message(
                f"The dashboard, with synthetic traffic, is at http://127.0.0.1:{port}/dashboard"
            )

        start_server(path, 1, print_links, port=port, store=address, is_synthetic=True)
