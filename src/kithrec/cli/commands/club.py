"""The `club` command."""

import os
import secrets
from pathlib import Path
from typing import Annotated

import typer

from kithrec.cli.commands.serve import Port, require_serve_extra, start_server
from kithrec.cli.data_flags import FileFlags, print_dataset_summary
from kithrec.cli.flags import WorkerFlags, declare_flag
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError

#: The snapshot applies a room's ratings at once, so model updates can be infrequent.
UPDATE_INTERVAL_SECONDS = 600


def club(
    source: Annotated[
        Path, typer.Argument(metavar="FOLDER|SHEET", help="A file for each member, or one sheet.")
    ],
    *,
    background: Annotated[
        str | None,
        declare_flag(
            None, "Others' ratings to learn from, such as movielens-32m.", metavar="NAME|FOLDER"
        ),
    ] = None,
    lan: Annotated[bool, declare_flag(None, "Let phones on this network in.", "--lan")] = False,
    address: Annotated[
        str | None, declare_flag(None, "This computer's address, if --lan finds another.")
    ] = None,
    port: Port = 8000,
    name: Annotated[str | None, declare_flag(None, "What the room is called.")] = None,
    home: Annotated[
        Path | None, declare_flag(None, "Where the club's own files are kept.", metavar="FOLDER")
    ] = None,
    new_host_link: Annotated[
        bool, declare_flag(None, "End the host's old link.", "--new-host-link")
    ] = False,
    data: FileFlags,
) -> None:
    """Open a room in which friends choose a film on their phones, from their own ratings."""
    require_serve_extra()
    from kithrec.data.dataset import Dataset
    from kithrec.datasets.background import resolve_background_directory
    from kithrec.rooms.club import StateDirectory
    from kithrec.rooms.repository import format_key
    from kithrec.server.network import list_lan_addresses
    from kithrec.server.settings import TOKEN_VARIABLE

    if not source.exists():
        raise KithrecError(f"There is no folder or sheet {source}.")
    if address and not lan:
        raise KithrecError("--address lets other devices in, so it needs --lan too.")
    if address in ("0.0.0.0", "::"):
        raise KithrecError("--address goes into the links, so give the one that phones can reach.")
    host, *other_addresses = (
        list_lan_addresses() if lan and not address else [address or "127.0.0.1"]
    )
    state = StateDirectory.from_source(source) if home is None else StateDirectory(home)
    if state.directory.resolve() == source.resolve():
        raise KithrecError("--home must be another folder than the one with the members' files.")
    state.directory.mkdir(0o700, parents=True, exist_ok=True)
    background_directory = None if background is None else resolve_background_directory(background)
    inputs = [
        path
        for path in (source, background_directory, *data.collect_input_paths())
        if path is not None
    ]
    settings = {
        key: value
        for key, value in data.to_keyword_arguments().items()
        if not isinstance(value, Path)
    }
    if (last_fit := state.read_last_fit()).get("fingerprint") != state.compute_fingerprint(
        inputs, settings
    ):
        matches = background_directory and state.matches
        dataset = Dataset.load(
            source, **data.to_keyword_arguments(), background=background_directory, matches=matches
        )
        print_dataset_summary(dataset)
        print_message("Learning from the ratings. The next start is quick unless the files change.")
        with WorkerFlags().open_workers() as workers:
            state.fit(dataset, state.compute_fingerprint(inputs, settings), workers)
    elif last_fit["terms"]:
        print_message(f"The background's terms: {last_fit['terms']}")
    room = state.open_club_room(name, new_host_link)

    def print_links(port: int) -> None:
        link = f"http://{host}:{port}/host#{format_key(room, room.host_secret)}"
        print_message(f"Open the host's page, and keep this link to yourself: {link}")
        print_message(
            "Phones on this network can join."
            if lan
            else "Only this computer can join. For phones, add --lan."
        )
        if other_addresses:
            print_message(f"If they cannot, try --address with: {', '.join(other_addresses)}.")
        print_message("Ctrl-C stops it. The room will be as you left it.")

    # A random token is never printed, so only the routes of the room can be reached.
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(32)
    network_settings = {"host": host, "port": port, "allowed_hosts": (host,), "token": token}
    start_server(
        state.model,
        1,
        print_links,
        store=str(state.store),
        fold_every=UPDATE_INTERVAL_SECONDS,
        **network_settings,
    )
