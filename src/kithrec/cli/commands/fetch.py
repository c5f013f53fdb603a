"""The `fetch` command."""

from pathlib import Path
from typing import Annotated

import typer

from kithrec.cli.flags import declare_flag
from kithrec.cli.terminal import print_message


def fetch(
    name: Annotated[
        str,
        typer.Argument(
            help="filmtrust, epinions-massa, epinions, ciao, lastfm, movielens or movielens-32m"
        ),
    ],
    to: Annotated[
        Path | None, declare_flag(None, "The parent directory. Default: the user cache.")
    ] = None,
    mirror: Annotated[
        str | None,
        declare_flag(None, "An alternative location of the same files.", metavar="URL|DIRECTORY"),
    ] = None,
) -> None:
    """Download a public data set from its publisher, and print its directory."""
    from kithrec.datasets.fetch import fetch_dataset, get_publication

    source = get_publication(name)
    print_message(f"Terms: {source.terms}")
    print_message(f"Cite: {source.citation}")
    print(fetch_dataset(name, to, mirror))
