"""The base class of requests that list items, with their filters, rules and re-ranker."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from kithrec.compute.kernel import Array
from kithrec.errors import KithrecError, format_examples
from kithrec.io.cells import to_id, to_list
from kithrec.models.rating_prediction import require_rating_predictor
from kithrec.recommender.inputs.filters import Filters
from kithrec.recommender.lists.pipeline import Job, RankingSource
from kithrec.recommender.lists.rerank import Reranker
from kithrec.recommender.requests import ListOptions
from kithrec.recommender.results import Labels, RankedLists
from kithrec.recommender.rules.boosts import BoostedSource
from kithrec.recommender.rules.pins import Pin, assign_slots, insert_pins
from kithrec.recommender.rules.resolution import RuleSet


@dataclass
class ItemJob[ListOptionsT: ListOptions](Job[ListOptionsT]):
    #: The column by which candidates and exclusions may be keyed: "user" or "group".
    owner: ClassVar[str] = "user"

    def __post_init__(self) -> None:
        options: Mapping[str, Any] = self.options
        if options.get("recent") is not None:
            self.recent = self.recent.add_rows(
                options["recent"], options["reading"], self.resolver.notes
            )
        if options.get("rank_by") == "enjoyment":
            require_rating_predictor(self.model)
        self.filters = Filters(self.resolver, self.options, self.owner)
        if options["displayed_items"]:
            displayed_ids = [*map(to_id, to_list(options["displayed_items"]))]
            self.filters = self.filters.omit_ids(displayed_ids, "are on no other shelf")
        self.rules = (
            RuleSet.from_rules(options["rules"], self.resolver) if options["rules"] else None
        )
        if self.has_fatigue and not callable(options["impression_counts"]):
            raise KithrecError(
                "A fatigue rule needs recorded impressions. Use a server with a store, "
                "or pass a function as `impression_counts`."
            )
        self._labels = Labels.from_items(self.resolver.data, self.filters.unknown_ids)
        self._reranker = Reranker.from_options(
            self.resolver, self.options, self.model.build_similarity_lookup
        )

    def restrict_to(self, items: Array) -> Self:
        job = copy.copy(self)
        job.filters = self.filters.restrict_to(items)
        return job

    @property
    def has_fatigue(self) -> bool:
        return self.rules is not None and bool(self.rules.fatigue_limits)

    @property
    def has_boosts(self) -> bool:
        return self.rules is not None and self.rules.boosts is not None

    def apply_fatigue(self, user_ids: Sequence[str]) -> Self:
        """Return a job that excludes the items at a fatigue limit for any of `user_ids`."""
        impression_counts = self.options["impression_counts"]
        if self.rules is None or impression_counts is None or not user_ids:
            return self
        if not (item_ids := self.rules.find_fatigued_ids(user_ids, impression_counts)):
            return self
        job = copy.copy(self)
        job.filters = self.filters.omit_ids(item_ids, "are below the fatigue limit")
        return job

    def rank_lists(self, source: RankingSource, count: int) -> RankedLists:
        if (rules := self.rules) is None:
            return super().rank_lists(source, count)
        boosted = source if rules.boosts is None else BoostedSource(source, rules.boosts)
        if not rules.pins:
            return super().rank_lists(boosted, count)
        pins = [self._admit_pins(source, index, rules.pins) for index in range(len(source.names))]
        pinned_items = [[pin.item for pin in list_pins] for list_pins in pins]
        rankings = self.rank_unserved(boosted, count + len(rules.pins), pinned_items).split_lists()
        for index, list_pins in enumerate(pins):
            unserved = self.cursor.find_unserved(pinned_items[index], self.labels.ids)
            if due_pins := assign_slots(
                [list_pins[number] for number in unserved], self.cursor.position
            ):
                scores = source.score_pins(index, [pin.item for pin in due_pins])
                demoted_items = source.get_demoted_items(index)
                rankings[index] = insert_pins(rankings[index], due_pins, demoted_items, scores)
        return RankedLists.concatenate_lists([ranking.take(slice(count)) for ranking in rankings])

    def _admit_pins(self, source: RankingSource, index: int, pins: list[Pin]) -> list[Pin]:
        """Return the `pins` that the filters and `max_per` admit, and note the others."""
        items = [pin.item for pin in pins if source.is_eligible(index, pin.item)]
        if self.reranker is not None:
            items = self.reranker.limit_items(items)
        if len(items) < len(pins) and not self.is_batch:
            skipped_ids = [self.labels.ids[pin.item] for pin in pins if pin.item not in items]
            self.resolver.notes.append(
                f"{len(skipped_ids)} pin(s) did not apply, because of an exclusion, a filter or a "
                f"limit: {format_examples(skipped_ids)}."
            )
        return [pin for pin in pins if pin.item in items]

    def explain_items(self, source: RankingSource, index: int, items: Array) -> Sequence[str]:
        reasons = source.explain_items(index, items)
        return reasons if self.rules is None else self.rules.rewrite_reasons(items, reasons)

    @property
    def labels(self) -> Labels:
        return self._labels

    @property
    def reranker(self) -> Reranker | None:
        return self._reranker

    def explain_shortfall(
        self, owner: str, result_count: int, excluded_items: Array, filter_description: str
    ) -> str:
        reason = self.filters.explain_shortfall(
            owner, result_count, excluded_items, filter_description
        )
        return reason + " `max_per` may leave out more." * bool(self.options["max_per"])
