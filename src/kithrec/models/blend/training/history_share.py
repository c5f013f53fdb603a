"""Learning the weight of a known group's own history relative to its members' preferences."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.models.blend.scorer import Scorer
from kithrec.models.blend.signal import CandidateQuery, Queries
from kithrec.models.blend.training.examples import FoldListBuilder
from kithrec.models.user_batch import UserBatch

#: All values are below 1, so that the members keep some weight and a list can be fair to them.
CANDIDATE_SHARES = np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9])
MAX_GROUPS, MAX_MEMBERS = 400, 6


def learn_history_share(builder: FoldListBuilder, scorer: Scorer) -> float:
    """Return the value in `CANDIDATE_SHARES` that ranks the fold's held-out group choices best."""
    data, training_queries = builder.fold.data, builder.fold.groups
    groups = builder.build_queries(training_queries, are_groups=True)
    gains = np.zeros(len(CANDIDATE_SHARES))
    for row in range(min(len(groups), MAX_GROUPS)):
        group = groups.take(np.array([row]))
        [(items, group_scores)] = scorer.score_blocks(
            group, CandidateQuery(data.listable, group.user_batch.seen_items, scorer.candidates)
        )
        items, group_scores = items[items >= 0], group_scores[items >= 0]
        members = UserBatch.from_users(data, group.user_batch.friends.columns[:MAX_MEMBERS])
        if (
            len(members)
            and (is_target := np.isin(items, training_queries.targets.get_row_columns(row))).any()
        ):
            member_scores = np.vstack(
                [
                    scores
                    for _, scores in scorer.score_blocks(
                        Queries.from_batch(members), extra_items=items
                    )
                ]
            )
            gains += [
                _compute_mean_gain(
                    np.exp(share * group_scores + (1 - share) * member_scores), is_target
                )
                for share in CANDIDATE_SHARES
            ]
    return float(CANDIDATE_SHARES[gains.argmax()])


def _compute_mean_gain(probabilities: Array, is_target: Array) -> float:
    """Return the mean discounted gain of the targets when the members' scores are summed."""
    relative_scores = (probabilities / probabilities.max(axis=1, keepdims=True)).sum(axis=0)
    ranks = 1 + (relative_scores > relative_scores[is_target, None]).sum(axis=1)
    return float((1 / np.log2(1 + ranks)).mean())
