"""Reasons for `blend`'s items, chosen by ablating each kind of feature."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.io.kinds import Meaning
from kithrec.models.blend.scorer import Scorer
from kithrec.models.blend.signal import Queries
from kithrec.models.reasons import NO_STRONG_REASON, Kind, Reason
from kithrec.models.user_batch import UserProfile

#: The minimum decrease of the log score under ablation that justifies a reason.
MIN_EFFECT = 0.05
#: The kinds that are used, in this order, only if no more personal reason applies.
GENERIC_KINDS: tuple[Kind, ...] = ("category", "popular")


def explain_items(
    scorer: Scorer, queries: Queries, profile: UserProfile, items: Array
) -> list[Reason]:
    """Return for each of `items` the available reason whose features raise its score most."""
    signals = scorer.signals
    unknown_item = signals.collaborative.data.placeholder_item
    candidate_features = signals.compute_features(queries, [], np.append(items, unknown_item))
    scores = scorer.score_candidates(queries, candidate_features, 0)[0]
    candidate_reasons: list[list[tuple[tuple[int, float], Reason]]] = [[] for _ in items]
    start = 0
    for signal in signals.instances:
        kinds = [feature.reason for feature in signal.features]
        for kind in dict.fromkeys(filter(None, kinds)):
            columns = [
                start + index for index, feature_kind in enumerate(kinds) if feature_kind == kind
            ]
            features = candidate_features.features.copy()
            # Ablate by substituting the values of the unknown item.
            features[..., columns] = features[0, -1, columns]
            effects = (
                scores
                - scorer.score_candidates(
                    queries, candidate_features._replace(features=features), 0
                )[0]
            )
            raised_indices = np.flatnonzero(effects[:-1] > MIN_EFFECT)
            priority = GENERIC_KINDS.index(kind) if kind in GENERIC_KINDS else -1
            for index, reason in zip(
                raised_indices,
                signal.explain(kind, profile, items[raised_indices]) if len(raised_indices) else (),
                strict=True,
            ):
                if reason is not None:
                    candidate_reasons[index].append(((priority, -float(effects[index])), reason))
        start += len(kinds)
    reasons = [
        min(candidates)[1] if candidates else NO_STRONG_REASON for candidates in candidate_reasons
    ]
    seen_items = profile.items[
        ~np.isin(profile.interaction_columns.meanings, (Meaning.INTEREST, Meaning.DISLIKE))
    ]
    repeat_reason = Reason("you have had it before", "again")
    return [
        repeat_reason if item in seen_items else reason
        for item, reason in zip(items, reasons, strict=True)
    ]
