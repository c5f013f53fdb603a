"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

from kithrec.cli.data_flags import DataFlags
from kithrec.cli.flags import RatingsFiles, Seed, WorkerFlags, declare_flag
from kithrec.cli.request_flags import parse_pairs
from kithrec.cli.split_flags import PROTOCOLS, SplitFlags
from kithrec.cli.terminal import print_message, show_table, write_output
from kithrec.errors import KithrecError


def evaluate(
    ratings: RatingsFiles = None,
    *,
    protocol: Annotated[
        str | None, declare_flag(None, f"Default: time, if rows have times. One of {PROTOCOLS}")
    ] = None,
    model: Annotated[
        list[str] | None,
        declare_flag(None, "A model to evaluate; repeatable.", metavar="NAME[,KEY=VALUE]"),
    ] = None,
    strategy: Annotated[
        list[str] | None,
        declare_flag(None, "A group strategy; repeatable.", metavar="NAME[,KEY=VALUE]"),
    ] = None,
    lists: Annotated[
        list[str] | None,
        declare_flag(
            None,
            "An external system's lists; {seed} is replaced by each seed.",
            metavar="NAME=FILE",
        ),
    ] = None,
    write_splits: Annotated[
        Path | None,
        declare_flag(None, "Only write the splits, for external systems.", metavar="DIRECTORY"),
    ] = None,
    cutoff: Annotated[
        list[int] | None, declare_flag(None, "A metric cutoff; repeatable.", "--cutoff", "-n")
    ] = None,
    seed: Seed = 0,
    repeats: Annotated[
        int, declare_flag(None, "The number of splits, with seeds from --seed up.")
    ] = 3,
    output: Annotated[
        Path | None,
        declare_flag(
            None, "All metrics (.csv, .json, ...), or a table (.md, .tex).", "--output", "-o"
        ),
    ] = None,
    members_output: Annotated[
        Path | None, declare_flag(None, "A file for per-member metrics.")
    ] = None,
    report: Annotated[
        Path | None, declare_flag(None, "An HTML report.", metavar="FILE.html")
    ] = None,
    split: SplitFlags,
    data: DataFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Compare models and strategies on held-out data."""
    import kithrec
    from kithrec.evaluation.external import SEED_PLACEHOLDER
    from kithrec.evaluation.reports.html_report import require_report_extra
    from kithrec.evaluation.reports.report import build_summary_table
    from kithrec.evaluation.reports.table_formats import TABLE_FORMATTERS
    from kithrec.io.atomic import check_output_path
    from kithrec.io.writer import check_output_tables

    seeds, external_lists = range(seed, seed + repeats), parse_pairs(lists, "--lists")
    if len(dict(external_lists)) < len(external_lists):
        raise KithrecError("Two --lists have the same name.")
    if write_splits is not None:
        if any((model, strategy, lists, cutoff, output, members_output, report)):
            raise KithrecError("--write-splits runs nothing, so it takes no systems or outputs.")
        dataset, split_options = split.load_dataset(ratings, data)
        split_options["protocol"] = protocol
        directories = kithrec.write_splits(dataset, write_splits, seeds=seeds, **split_options)
        print_message(f"Wrote {', '.join(map(str, directories))}.")
        return
    external_paths = [
        Path(path.replace(SEED_PLACEHOLDER, str(split_seed)))
        for _, path in external_lists
        for split_seed in seeds
    ]
    inputs = [
        *(ratings or ()),
        split.test,
        split.candidates,
        *data.collect_input_paths(),
        *external_paths,
    ]
    is_formatted_table = output is not None and output.suffix.lower() in TABLE_FORMATTERS
    check_output_path(output, [members_output, *inputs])
    check_output_tables([None if is_formatted_table else output, members_output], inputs)
    check_output_path(report, [output, members_output, *inputs])
    if report is not None:
        require_report_extra()
    dataset, split_options = split.load_dataset(ratings, data)
    experiment_options: dict[str, Any] = {
        "protocol": protocol,
        "models": model,
        "strategies": strategy,
        "cutoffs": cutoff,
        "lists": dict(external_lists),
    }
    with worker_flags.open_workers() as workers:
        result = kithrec.evaluate(
            dataset, seeds=seeds, workers=workers, **experiment_options, **split_options
        )
    if output is not None:
        result.write(output)
    if members_output is not None:
        kithrec.write_table(result.members, members_output)
    if report is not None:
        result.write_report(report)
    if sys.stdout.isatty():
        show_table(build_summary_table(result))
    elif output is None:
        write_output([result.to_frame()], None)
    print_message(result.verdict)
