"""The sections of an evaluation's HTML report."""

from collections.abc import Sequence

import polars as pl

from kithrec.evaluation.reports import glossary
from kithrec.evaluation.reports.html_report import Report, Section, require_report_extra
from kithrec.evaluation.results import SIGNIFICANCE_LEVEL, Results
from kithrec.models.reasons import format_name_list

#: The maximum number of series that remain distinguishable in a line plot.
MAX_LINE_COUNT = 8
MIN_BIN_SIZE = 20
_PROTOCOL_DESCRIPTIONS = {
    "top-n": "A fifth of each user's rows is held out, and the whole catalogue is ranked.",
    "newcomers": "A fifth of the users with links lose all their rows.",
    "rated": "Some ratings of each active user are held out, and only those items are ranked.",
    "friend-groups": "A fifth of each user's rows is held out, and each group gets one list.",
    "ego-groups": "One row per user is held out, and ranked among 100 unseen items per member.",
    "real-groups": "One choice of each group is ranked among items that it did not choose.",
    "time": "The latest fifth of all rows is held out. Links have no times, so all are used.",
    "leave-last-out": "Each user's latest row is held out, and the whole catalogue is ranked.",
    "fixed": "The held-out rows were supplied.",
}


def build_report(result: Results) -> Report:
    require_report_extra()
    settings, leaderboard_table = result.settings, result.leaderboard
    sections = [build_leaderboard_section(result, "Leaderboard"), _build_trade_off_section(result)]
    if result.is_for_groups:
        sections.append(
            build_binned_section(result, "group_size", "By group size", "Members in the group")
        )
    timings = leaderboard_table.select(
        "system",
        pl.col("fit_seconds").alias("Fit, s"),
        pl.col("list_seconds").alias("All lists, s"),
    )
    timing_note = "Group lists are summed over threads. " if result.is_for_groups else ""
    sections += [
        build_binned_section(
            result, "history", "By length of history", "A person's rows in the training data"
        ),
        Section(
            "Timings", f"Mean per seed. {timing_note}A first run includes compiling.", table=timings
        ),
        Section(
            "Definitions of the metrics",
            glossary.INTRODUCTION,
            definitions=glossary.collect_definitions(leaderboard_table.columns),
        ),
        Section(
            "All metrics",
            table=leaderboard_table.drop("low", "high", "p_value", "^.*_seconds$"),
            is_collapsed=True,
        ),
    ]
    protocol_description = _PROTOCOL_DESCRIPTIONS[
        "fixed" if settings["test"] else settings["protocol"]
    ]
    if settings["protocol"] not in ("rated", "ego-groups"):
        protocol_description += (
            " Every held-out row counts."
            if settings["answers"] == "all"
            else " Only held-out rows that were liked count."
        )
    summary = (
        f"{settings['data'].removeprefix('Dataset(').removesuffix(')')}, "
        f"read as {settings['feedback']}. "
        f"{protocol_description} Seeds: {', '.join(map(str, settings['seeds']))}."
    )
    return Report(
        f"Evaluation: {settings['protocol']}", result.verdict, summary, sections, settings
    )


def build_leaderboard_section(result: Results, title: str) -> Section:
    metric = result.metric
    text = (
        f"By {metric.upper()}. {glossary.get_definition(metric)} The line across each bar is its "
        "95% interval. p is from a paired test against the best, adjusted for the number of "
        "systems: below 0.05, a system is clearly behind, even if the intervals overlap."
    )
    if pair := result.settings.get("links_compared"):
        p_value = format_p_value(result.compute_p_value(*pair))
        text += f" The adjusted p for the links, “{pair[0]}” against “{pair[1]}”, is {p_value}."
    bars = result.leaderboard.select("system", metric, "low", "high").rows()
    return Section(title, text, table=build_summary_table(result), bars=bars)


def build_summary_table(result: Results) -> pl.DataFrame:
    """Return the main columns of the leaderboard, at the main metric's cut-off."""
    metric_names = (
        ["ndcg", "hr", "everyone_served"] if result.is_for_groups else ["recall", "coverage"]
    )
    table = _build_metric_table(result, metric_names, [result.metric.partition("@")[2]])
    # A phone shows only the first three columns without scrolling.
    first_columns = ["system", result.metric, "p"]
    return table[[*dict.fromkeys([*first_columns, *table.columns])]]


def format_p_value(p_value: float) -> str:
    """Return `p_value` with three decimals, or more if it would round to `SIGNIFICANCE_LEVEL`."""
    if p_value < 0.001:
        return "<0.001"
    decimals = 3
    while p_value != SIGNIFICANCE_LEVEL == round(p_value, decimals):
        decimals += 1
    return f"{p_value:.{decimals}f}"


def build_paper_table(result: Results) -> pl.DataFrame:
    """Return the metrics that papers usually report, at every cut-off."""
    metric_names = ["ndcg", "recall", "precision", "map", "mrr", "hr"]
    if result.is_for_groups:
        metric_names = ["hr", "arhr", "ndcg"]
    return _build_metric_table(result, metric_names, result.settings["cutoffs"])


def _build_metric_table(
    result: Results, metric_names: Sequence[str], cutoffs: Sequence[object]
) -> pl.DataFrame:
    """Return the main metric, its interval and p-value, and `metric_names` at `cutoffs`."""
    leaderboard_table = result.leaderboard
    metric_names = ["ndcg", "err"] if result.settings.get("protocol") == "rated" else metric_names
    other_columns = [f"{name}@{cutoff}" for cutoff in cutoffs for name in metric_names]
    intervals = [
        f"{low:.4f} to {high:.4f}" for low, high in leaderboard_table.select("low", "high").rows()
    ]
    p_values = [
        "best" if p_value is None else format_p_value(p_value)
        for p_value in leaderboard_table["p_value"]
    ]
    return leaderboard_table.select(
        "system",
        result.metric,
        pl.Series("95% interval", intervals),
        pl.Series("p", p_values),
        *(
            name
            for name in other_columns
            if name in leaderboard_table.columns and name != result.metric
        ),
    )


def build_binned_section(result: Results, column: str, title: str, label: str) -> Section:
    """Return a section that plots the main metric against the bins of `column`."""
    from kithrec.evaluation.reports import charts

    members = pl.col("members")
    binned = result.by(column).filter(members >= members.max().clip(upper_bound=MIN_BIN_SIZE))
    ticks, counts = binned.unique("bin", maintain_order=True).select("bin", "members")
    systems = result.leaderboard["system"].to_list()
    series = {
        name: binned.filter(system=name)[result.metric].to_list()
        for name in systems[:MAX_LINE_COUNT]
    }
    chart = charts.plot_lines(series, ticks.to_list(), label, result.metric.upper())
    text = f"The best {MAX_LINE_COUNT} systems. " * (len(systems) > MAX_LINE_COUNT)
    count_list = format_name_list([f"{count:,}" for count in counts])
    text += f"From left to right, the points rest on {count_list} people"
    return Section(title, f"{text}, counted once for each list. Tiny bins are left out.", chart)


def _build_trade_off_section(result: Results) -> Section:
    from kithrec.evaluation.reports import charts

    cutoff = result.metric.partition("@")[2]
    if result.is_for_groups:
        title, label = "Accuracy against fairness", "Jain's index of recall"
        y_metric = f"jain_recall@{cutoff}"
        text = "Up and to the right is better. Jain's index is 1 when all members fare alike."
    else:
        title, label = "Accuracy against reach", "Share of the catalogue listed"
        y_metric = f"coverage@{cutoff}"
        text = "Up and to the right is better: accurate, and not the same few items for everyone."
    rows = result.leaderboard.select("system", f"ndcg@{cutoff}", y_metric).rows()
    chart = charts.plot_scatter({name: (x, y) for name, x, y in rows}, f"NDCG@{cutoff}", label)
    return Section(title, text, chart)
