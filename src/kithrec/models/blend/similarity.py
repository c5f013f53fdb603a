"""Similar items for `blend`: by co-occurrence and ALS, or by content for an item with few likes."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.models.blend.scorer import Signals
from kithrec.models.blend.signals.popularity import Popularity
from kithrec.models.reasons import normalise_vectors
from kithrec.models.similarity import (
    compute_category_overlaps,
    compute_cooccurrences,
    compute_fallback_scores,
)

#: Added to the listed item's audience size in the co-occurrence cosine.
SHRINKAGE = 200
#: The co-occurrence cosine is multiplied by this value plus the cosine of the ALS vectors.
BASE_MULTIPLIER = 0.15
#: The weight of the squared ALS cosine, which ranks the items whose co-occurrence lacks support.
VECTOR_WEIGHT = 0.3
#: The ALS term is halved for an item with this fraction of the query's audience size.
HALVING_AUDIENCE_RATIO = 0.04
#: With fewer likes, an item's vector is too close to the history of a single user.
MIN_VECTOR_LIKES = 4
#: The relative gain for an item with exactly the query's categories.
CATEGORY_BOOST = 0.3
#: The weight of content for a query without likes. It falls quadratically until the query has
#: `CONTENT_LIKE_LIMIT` likes, and from there content only fills a list that would be short.
CONTENT_WEIGHT, CONTENT_LIKE_LIMIT, MIN_CONTENT_WEIGHT = 0.3, 10, 1e-4


def score_similar_items(signals: Signals, item: int) -> Array:
    """Return each item's similarity to `item`."""
    data, state = signals.collaborative.data, signals.collaborative.state
    popularity = next(signal for signal in signals.instances if isinstance(signal, Popularity))
    like_counts, row_counts = popularity.fitted_counts
    audience_sizes = (like_counts + row_counts) / 2
    query_size = max(float(audience_sizes[item]), 1)
    vectors = state["item_vectors"]
    cosines = (vectors @ normalise_vectors(vectors[item]) / (state["item_lengths"] + 1e-20)).clip(
        0, 1
    )
    # The likes of a burst are in `data` but not in the fitted counts, and are discounted here.
    non_burst_fractions = np.minimum(1, (like_counts + 1) / (data.like_counts + 1))
    cooccurrences = compute_cooccurrences(data, item) * non_burst_fractions
    scores = cooccurrences / np.sqrt(query_size * (audience_sizes + SHRINKAGE))
    scores *= BASE_MULTIPLIER + cosines
    if like_counts[item] >= MIN_VECTOR_LIKES:
        size_weights = like_counts / (like_counts + HALVING_AUDIENCE_RATIO * query_size)
        scores += VECTOR_WEIGHT * cosines**2 * size_weights * (like_counts >= MIN_VECTOR_LIKES)
    overlaps = compute_category_overlaps(data, item)
    scores *= 1 + CATEGORY_BOOST * overlaps
    if signals.content is not None:
        weight = CONTENT_WEIGHT * max(0, 1 - like_counts[item] / CONTENT_LIKE_LIMIT) ** 2
        scores += max(weight, MIN_CONTENT_WEIGHT) * signals.content.compute_similarities(item)
    similarities: Array = scores + compute_fallback_scores(data, overlaps)
    return similarities
