"""A request's rules, resolved against a model's items."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.resolver import Resolver
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import prefix_errors
from kithrec.io.cells import to_id
from kithrec.models.reasons import DISLIKED, PINNED, PROMOTED, RANK_REASONS
from kithrec.recommender.inputs.conditions import Combination
from kithrec.recommender.inputs.mask_cache import compute_cached
from kithrec.recommender.requests import ImpressionCounts
from kithrec.recommender.rules.boosts import Boosts
from kithrec.recommender.rules.pins import Pin
from kithrec.recommender.rules.schema import BoostRule, FatigueLimit, PinRule, parse_rules

SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class RuleSet:
    boosts: Boosts | None
    #: Sorted by slot, and then by the order of the rules. No item occurs twice.
    pins: list[Pin]
    fatigue_limits: list[FatigueLimit]

    @staticmethod
    def from_rules(rules: Any, resolver: Resolver, field_path: str = "rules") -> RuleSet:
        """Validate and resolve `rules`. An error names the rule, below `field_path`."""
        boost_rules, slots, fatigue_limits = {}, dict[int, int](), []
        for number, rule in enumerate(parse_rules(rules, field_path)):
            if isinstance(rule, BoostRule):
                boost_rules[f"{field_path}.{number}.boost"] = rule
            elif isinstance(rule, PinRule):
                with prefix_errors(f"{field_path}.{number}.pin"):
                    item = resolver.resolve_item(rule.pin)
                if item != UNKNOWN:
                    slots[item] = min(rule.rank - 1, slots.get(item, rule.rank))
            else:
                fatigue_limits.append(rule.fatigue)
        boosts = None
        if boost_rules:
            key = tuple((repr(rule.boost), rule.factor) for rule in boost_rules.values())
            compute = partial(_compute_boosts, boost_rules)
            boosts = compute_cached(resolver.data.catalogue, key, resolver, compute)
        pins = sorted((Pin(*entry) for entry in slots.items()), key=lambda pin: pin.slot)
        return RuleSet(boosts, pins, fatigue_limits)

    def find_fatigued_ids(
        self, user_ids: Sequence[str], impression_counts: ImpressionCounts
    ) -> list[str]:
        """Return the ids of the items that have reached a fatigue limit for any of `user_ids`."""
        now = time.time()
        return [
            to_id(item)
            for limit in self.fatigue_limits
            for item, count in impression_counts(
                user_ids, now - limit.days * SECONDS_PER_DAY
            ).items()
            if count >= limit.impressions
        ]

    def rewrite_reasons(self, items: Array, reasons: Sequence[str]) -> list[str]:
        """Name the rule for a pinned item, and for a boosted one whose reason claims a top rank."""
        pinned_items, corrected = {pin.item for pin in self.pins}, list(reasons)
        factors = np.ones(len(items)) if self.boosts is None else self.boosts.get_factors(items)
        for position, (item, reason) in enumerate(zip(items.tolist(), reasons, strict=True)):
            if item in pinned_items and reason != DISLIKED:
                corrected[position] = PINNED
            elif factors[position] > 1 and reason in RANK_REASONS:
                corrected[position] = PROMOTED
        return corrected


def check_rules(data: Dataset, rules: Any, field_path: str = "rules") -> list[str]:
    """Return the notes on `rules`, or raise `KithrecError` if they do not fit `data`'s items."""
    resolver = Resolver(data)
    RuleSet.from_rules(rules, resolver, field_path)
    return resolver.notes


def _compute_boosts(rules_by_path: dict[str, BoostRule], resolver: Resolver) -> Boosts:
    masks = []
    for field_path, rule in rules_by_path.items():
        with prefix_errors(field_path):
            condition = Combination.from_filter(rule.boost)
            masks.append((condition.compute_mask(resolver.data.catalogue, resolver), rule.factor))
    return Boosts.from_masks(masks)
