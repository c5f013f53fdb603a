"""The tables, plots and claims of the experiments in section 5 of the PFGR paper."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product

import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.evaluation.reports.html_report import Report, Section
from kithrec.evaluation.reports.report import build_binned_section, build_leaderboard_section
from kithrec.evaluation.reproduce import pfgr_runs
from kithrec.evaluation.reproduce.pfgr_runs import (
    ACTIVE_SHARES,
    AGGREGATION_STRATEGIES,
    CUTOFFS,
    GAME_STRATEGIES,
    PERSONAL_PRIOR_SUFFIX,
    PREDICTORS,
    Repeat,
)
from kithrec.evaluation.reproduce.published import get_published_value
from kithrec.evaluation.reproduce.study import Study, format_with_published
from kithrec.evaluation.results import Results
from kithrec.evaluation.runs import ModelConfig

MIN_ITEM_RATINGS = 5
#: In the paper's tables, HR varies by about 0.01 over the sweep of a prior.
NEGLIGIBLE_SPREAD = 0.015
PUBLISHED_LINK_GAIN = 0.15
_COALITIONS = (*ACTIVE_SHARES, "NonCG", "PCG")


def reproduce(study: Study) -> Report:
    seeds = study.list_seeds(5)
    datasets = study.load_datasets(["ciao", "epinions", "douban"])
    datasets = {name: _prepare_dataset(name, data) for name, data in datasets.items()}
    # Jobs are ordered by seed, so that an interrupted study has complete repeats.
    jobs = list(product(seeds, datasets.values()))
    for seed, data in study.workers.track_progress(jobs, "Repeats and data sets", len(jobs)):
        Repeat(study, data, seed).run_experiments()
    for name, data in datasets.items():
        repeats = [Repeat(study, data, seed).run_experiments() for seed in seeds]
        main, conflict, priors = (
            Results.from_runs([run for runs in repeats for run in runs[experiment]], metric, {})
            for experiment, metric in pfgr_runs.METRICS.items()
        )
        findings = _Findings(study, name, pfgr_runs.build_configs(study))
        # The claims and the leaderboard adjust their p-values over the same systems.
        tabulated = main.select_systems(findings.list_systems(findings.configs))
        findings.add_tables(tabulated)
        findings.check_claims(tabulated)
        findings.compare_coalitions(main)
        findings.compare_conflicting_groups(conflict)
        findings.compare_priors(priors)
    scope = (
        f"Every group, except that the priors are swept on {pfgr_runs.SWEEP_GROUP_COUNT} a repeat."
    )
    if study.quick:
        scope = (
            f"Sampled: {pfgr_runs.QUICK_GROUP_COUNT} groups, fewer sweeps for COM, CrowdRec "
            "and BPMF, and two values per prior."
        )
    summary = (
        f"{len(seeds)} repeat(s). {scope} A group is a user with all they follow. Figures in "
        "brackets are the paper's, from other samples of these sites; its Douban differs most. "
        "'PFGR' has the popularity prior; the personal prior is our addition. The paper does not "
        "name the predictor behind its aggregation baselines, so they run on BPMF and on "
        "item-knn, and a claim must hold against both."
    )
    sizes = {name: repr(data) for name, data in datasets.items()}
    return study.build_report(
        "Reproducing PFGR", summary, ["hr@10", "arhr@10"], {"seeds": seeds, "data": sizes}
    )


def _prepare_dataset(name: str, data: Dataset) -> Dataset:
    """Preprocess `data` as in the paper.

    The paper has no dislikes, so the scale starts just below the lowest rating and every row is a
    like. It drops items with few ratings from Ciao and Epinions only.
    """
    if name != "douban":
        data = data.filter_rows(data.item_counts[data.history.rows.columns] >= MIN_ITEM_RATINGS)
    low = data.scale.low - 0.01 * (data.scale.high - data.scale.low)
    return replace(data, scale=replace(data.scale, low=low, disliked_to=0, liked_from=0.005))


@dataclass(frozen=True)
class _Findings:
    study: Study
    name: str
    configs: Mapping[str, ModelConfig]

    def list_systems(self, labels: Iterable[str], strategies: Iterable[str] = ()) -> list[str]:
        """Return the system names of `labels` with `strategies`.

        The default is every strategy except those that only Figures 8 and 9 compare.
        """
        return [
            self.configs[label].format_system_name(strategy)
            for label in labels
            for strategy in self.configs[label].strategies
            if (strategy in strategies if strategies else strategy not in _COALITIONS)
        ]

    def add_tables(self, result: Results) -> None:
        sections, name = self.study.sections, self.name
        sections.append(build_leaderboard_section(result, f"{name}: all systems"))
        published_labels = {
            config.format_system_name(strategy): strategy
            if label in PREDICTORS
            else label.removesuffix(PERSONAL_PRIOR_SUFFIX)
            for label, config in self.configs.items()
            for strategy in config.strategies
        }
        for metric in ("hr", "arhr"):
            rows = [
                {"system": system}
                | {
                    f"N = {n}": format_with_published(
                        result.compute_mean(system, f"{metric}@{n}"),
                        get_published_value("pfgr", name, published_labels[system], metric, n),
                    )
                    for n in CUTOFFS
                }
                for system in result.metrics_by_system
            ]
            title = f"{name}: Tables 4 and 5, {metric.upper()}"
            sections.append(Section(title, table=pl.DataFrame(rows)))
        title = f"{name}: by group size (Figures 3 to 6)"
        sections.append(build_binned_section(result, "group_size", title, "Members"))

    def check_claims(self, result: Results) -> None:
        for prior in ("", PERSONAL_PRIOR_SUFFIX):
            full, simple = self.list_systems([f"PFGR{prior}", f"Simple_PFGR{prior}"])
            for claim, system, baselines in (
                (
                    "Simple_PFGR beats the ranking and greedy methods",
                    simple,
                    self.list_systems(PREDICTORS, AGGREGATION_STRATEGIES),
                ),
                (
                    "Simple_PFGR beats COM and CrowdRec",
                    simple,
                    self.list_systems(["COM", "CrowdRec"]),
                ),
                (
                    "PFGR beats USRG, NIGR, CoaGR and GTBT",
                    full,
                    self.list_systems(PREDICTORS, GAME_STRATEGIES),
                ),
                ("Links help (PFGR against Simple_PFGR)", full, [simple]),
                (
                    "PFGR beats popularity (not tested in the paper)",
                    full,
                    self.list_systems(["popular"]),
                ),
            ):
                self.study.check_superiority(claim + prior, self.name, result, system, baselines)
            claim = f"Links raise HR by {PUBLISHED_LINK_GAIN:.0%}{prior}"
            self.study.check_relative_gain(
                claim, self.name, result, full, simple, PUBLISHED_LINK_GAIN
            )

    def compare_coalitions(self, result: Results) -> None:
        study, name, config = self.study, self.name, self.configs[f"PFGR{PERSONAL_PRIOR_SUFFIX}"]
        shares = dict(
            sorted(
                {share: label for label, share in ACTIVE_SHARES.items()}.items() | {(0.2, "acg")}
            )
        )
        series = {
            f"HR@{n}": [
                result.compute_mean(config.format_system_name(label), f"hr@{n}")
                for label in shares.values()
            ]
            for n in (10, 15, 20)
        }
        ticks, text = [f"{share:.0%}" for share in shares], "With the personal prior."
        study.add_plot(
            f"{name}: the active share (Figure 8)", text, series, ticks, "Share of members", "HR"
        )
        games = [config.format_system_name(label) for label in ("acg", "NonCG", "PCG")]
        series = {
            system: [result.compute_mean(system, f"hr@{n}") for n in CUTOFFS] for system in games
        }
        study.add_plot(
            f"{name}: ACG against NonCG and PCG (Figure 9)", "", series, CUTOFFS, "N", "HR"
        )
        claim = f"ACG beats NonCG and PCG{PERSONAL_PRIOR_SUFFIX}"
        study.check_superiority(claim, name, result.select_systems(games), games[0], games[1:])
        larger, smaller = (
            config.format_system_name("50% active"),
            config.format_system_name("10% active"),
        )
        claim = f"A larger active share helps (50% against 10%){PERSONAL_PRIOR_SUFFIX}"
        study.check_superiority(
            claim, name, result.select_systems([larger, smaller]), larger, [smaller]
        )

    def compare_conflicting_groups(self, result: Results) -> None:
        result = result.select_systems(self.list_systems(self.configs))
        title = f"{self.name}: large groups with conflicting tastes (Figure 7)"
        self.study.sections.append(build_leaderboard_section(result, title))
        baselines = self.list_systems([*PREDICTORS, "COM", "CrowdRec"])
        for prior in ("", PERSONAL_PRIOR_SUFFIX):
            claim, [system] = (
                f"PFGR is best where tastes conflict{prior}",
                self.list_systems([f"PFGR{prior}"]),
            )
            self.study.check_superiority(claim, self.name, result, system, baselines)

    def compare_priors(self, result: Results) -> None:
        configs = pfgr_runs.build_prior_configs(self.study)
        rows = [
            (prior, f"{value}", result.compute_mean(config.format_system_name("acg")))
            for (prior, value), config in configs.items()
        ]
        table = pl.DataFrame(rows, ["prior", "value", "hr"], orient="row")
        title = f"{self.name}: the six priors, HR@10 (Tables 8 to 13)"
        self.study.sections.append(Section(title, table=table.pivot("value", index="prior")))
        spread = max(row[2] for row in rows) - min(row[2] for row in rows)
        outcome = "holds" if spread <= NEGLIGIBLE_SPREAD else "does not hold"
        self.study.record_finding(
            "The priors hardly matter", self.name, outcome, f"HR@10 spans {spread:.4f}"
        )
