"""The `reproduce` command."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from kithrec.cli.flags import WorkerFlags, declare_flag
from kithrec.cli.terminal import print_message, show_table


def reproduce(
    paper: Annotated[Literal["listso", "pfgr"], typer.Argument(help="The paper to reproduce.")],
    data_directory: Annotated[
        Path | None,
        typer.Argument(help="Has one subdirectory per data set. Default: the cache of `fetch`."),
    ] = None,
    *,
    report: Annotated[
        Path | None, declare_flag(None, "The HTML report. Default: PAPER.html.", "--report", "-o")
    ] = None,
    quick: Annotated[
        bool, declare_flag(None, "Use a sample that runs within five minutes.", "--quick")
    ] = False,
    model: Annotated[
        list[str] | None,
        declare_flag(
            None, "An extra model for the main tables; repeatable.", metavar="NAME[,KEY=VALUE]"
        ),
    ] = None,
    repeats: Annotated[
        int | None, declare_flag(None, "The number of splits. Default: 3 for listso, 5 for pfgr.")
    ] = None,
    threads: Annotated[
        int | None, declare_flag(None, "The thread count. Default: all cores.")
    ] = None,
) -> None:
    """Rerun a paper's experiments. Run it again to resume."""
    from kithrec.datasets.fetch import get_cache_directory
    from kithrec.evaluation.reports.html_report import require_report_extra
    from kithrec.io.atomic import check_output_path

    require_report_extra()
    from kithrec.evaluation.experiment import create_labelled_instances
    from kithrec.evaluation.reproduce.study import Study
    from kithrec.models import MODELS

    report, data_directory = (
        report or Path(f"{paper}.html"),
        data_directory or get_cache_directory(),
    )
    check_output_path(report, data_directory.glob("*/*"))
    with WorkerFlags(threads).open_workers() as workers:
        study = Study(
            data_directory,
            report.with_suffix(".progress"),
            quick,
            workers,
            create_labelled_instances(MODELS, model or []),
            repeats,
        )
        page = import_module(f"kithrec.evaluation.reproduce.{paper}").reproduce(study)
    page.write(report)
    show_table(study.claims)
    print_message(
        f"{page.verdict} Wrote {report}; finished runs are kept in {study.checkpoint_directory}."
    )
