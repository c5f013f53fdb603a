"""The `kithrec` command."""

import gc
import io
import os
import re
import signal
import sys
from typing import Annotated

import typer

import kithrec
from kithrec.cli.commands import (
    club,
    demo,
    evaluate,
    fetch,
    fit,
    importing,
    inspect,
    purge,
    reproduce,
    serve,
    train,
    tune,
    update,
    upgrade,
)
from kithrec.cli.config_file import ConfigurableCommand
from kithrec.cli.flags import expand_flag_groups
from kithrec.cli.list_commands import group, people, pick, recommend, similar, trending
from kithrec.cli.terminal import install_log_handler, print_message
from kithrec.errors import KithrecError

app = typer.Typer(
    help="Recommendations for people, and fair ones for groups of friends.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    club.club,
    inspect.inspect,
    fit.fit,
    recommend.recommend,
    group.group,
    pick.pick,
    similar.similar,
    trending.trending,
    people.people,
    people.audience,
    update.update,
    upgrade.upgrade,
    serve.serve,
    train.train,
    importing.import_tables,
    purge.purge,
    evaluate.evaluate,
    tune.tune,
    reproduce.reproduce,
    fetch.fetch,
):
    command_class = ConfigurableCommand if command is serve.serve else None
    name = "import" if command is importing.import_tables else None
    app.command(name, cls=command_class)(expand_flag_groups(command))


@app.callback(invoke_without_command=True)
def _handle_root_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"kithrec {kithrec.__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Run a command. Return 0, 2 for bad input, 130 for an interrupt or 141 for a broken pipe."""
    install_log_handler()
    try:
        status = app(arguments, prog_name="kithrec", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except KeyboardInterrupt, typer.Abort:
        return 130
    except BrokenPipeError:
        return 141
    except (KithrecError, OSError) as error:
        print_message(f"error: {error}")
    except MemoryError:
        print_message("error: Out of memory.")
    except typer.TyperException as error:
        print_message(f"error: {error.format_message()}")
    return 2


def _install_signal_handlers() -> None:
    """Make SIGTERM, and SIGHUP from a closed terminal, clean up as SIGINT does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Windows has no SIGHUP, and `nohup` ignores it. A server replaces the SIGTERM handler.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def main() -> None:
    # Imports allocate many objects and no garbage, so frequent collections only slow start-up.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _install_signal_handlers()
    # As with `python -m`, module:Class may be in the working directory. It is searched last.
    if any(
        re.fullmatch(r"(--\w+=)?[\w.]+:[A-Za-z_]\w*(,.*)?", argument) for argument in sys.argv[1:]
    ):
        sys.path.append("")
    status = run(sys.argv[1:])
    if status > 128 and "ray" not in sys.modules:
        os._exit(status)  # Temporary files are already removed. sys.exit would join busy threads.
    gc.freeze()  # Skips the garbage collection at exit, which takes about 0.1 s.
    sys.exit(status)
