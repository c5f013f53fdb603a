"""The text of reasons. No reason reveals another user's likes, unless likes are public."""

from typing import Literal, Self

import numpy as np

from kithrec.compute.csr import Csr, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.models.support import count_pair_support
from kithrec.models.user_batch import UserBatch, UserProfile

Kind = Literal[
    "similar", "next", "content", "category", "friends", "popular", "trending", "again",
    "interest", "enjoyment", "members", "pinned", "promoted", "other",
]  # fmt: skip
#: The minimum number of users that support a reason, and that a count must leave out.
MIN_SUPPORT = 3
MIN_COSINE = 0.3
MAX_LISTED_NAMES = 3
#: The maximum number of a user's likes that are tried as the source of one reason.
MAX_SOURCES = 8


class Reason(str):
    """The text of a reason, with its `kind` and the index of the source `item`, if any."""

    __slots__ = ("item", "kind")
    kind: Kind
    item: int | None

    def __new__(cls, text: str, kind: Kind = "other", item: int | None = None) -> Self:
        reason = super().__new__(cls, text)
        reason.kind, reason.item = kind, None if item is None else int(item)
        return reason


#: The reason when no signal dominates, or when the dominant one would reveal a user's likes.
NO_STRONG_REASON = Reason("among your best matches")
TRENDING = Reason("trending now", "trending")
DISLIKED = Reason("listed last, because you disliked or hid it")
COMMON_INTEREST = Reason("the most interest in common", "members")
BEST_COMPROMISE = Reason("the best compromise that is left", "enjoyment")
NO_FAVOURITE = Reason("a compromise, and nobody's favourite", "members")
#: The reasons that only claim a top rank, which may be false of a boosted item.
RANK_REASONS = frozenset({NO_STRONG_REASON, COMMON_INTEREST, BEST_COMPROMISE, NO_FAVOURITE})
PINNED = Reason("featured", "pinned")
PROMOTED = Reason("promoted", "promoted")


def get_item_title(data: Dataset, item: int) -> str:
    """Return the title of `item`, or its id if it has no title."""
    ids, titles = data.item_labels
    return titles[item] or ids[item]


def format_name_list(names: list[str], omitted_count: int = 0) -> str:
    """Join `names` and `omitted_count` into a phrase such as "Ana, Ben and 4 more"."""
    names = [*names, *([f"{omitted_count:,} more"] if omitted_count else [])]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def explain_by_popularity(data: Dataset, item: int) -> Reason | None:
    """Return a reason that states the like count of `item`, or None if that would identify users.

    A count near the number of users identifies them just as a very low count does.
    """
    like_count = data.like_counts[item]
    if not MIN_SUPPORT <= like_count < data.user_count - MIN_SUPPORT:
        return None
    return Reason(f"{like_count:,} people {_get_feedback_verb(data)} it", "popular")


def explain_by_friends(data: Dataset, profile: UserProfile, items: Array) -> list[Reason | None]:
    """Return `explain_by_friend_likes` for the users that `profile` follows."""
    names = [data.users[friend] for friend in profile.friends.tolist()]
    return explain_by_friend_likes(data, UserBatch.from_users(data, profile.friends), names, items)


def explain_by_friend_likes(
    data: Dataset, friends: UserBatch, names: list[str], items: Array
) -> list[Reason | None]:
    """Return for each of `items` a reason that `friends` like it, or None.

    With private likes, the reason states no count and requires `2 * MIN_SUPPORT` friends with a
    history. Otherwise "three people you follow" would identify all of a user's three friends. With
    public likes, it lists their `names`.
    """
    friend_preferences = friends.tastes
    is_private = not data.reading.public_likes
    if is_private and np.count_nonzero(friend_preferences.lengths) < 2 * MIN_SUPPORT:
        return [None] * len(items)
    likes = friend_preferences.filter_entries(friends.interaction_columns.liked)
    friend_indices = likes.row_indices

    verb = _get_feedback_verb(data)

    def build_reason(item: int) -> Reason | None:
        likers = friend_indices[likes.columns == item]
        if is_private:
            is_safe = len(likers) >= MIN_SUPPORT
            return Reason(f"several people you follow {verb} it", "friends") if is_safe else None
        listed_names = [names[liker] for liker in likers[:MAX_LISTED_NAMES]]
        if not listed_names:
            return None
        subject = format_name_list(listed_names, len(likers) - len(listed_names))
        return Reason(f"{subject} {verb} it", "friends")

    return [build_reason(item) for item in items]


def _get_feedback_verb(data: Dataset) -> str:
    return "liked" if data.scale.feedback == "ratings" else "chose"


def explain_by_category(data: Dataset, profile: UserProfile, items: Array) -> list[Reason | None]:
    """Return for each of `items` a reason that names its category most liked by `profile`."""
    categories, names = data.catalogue.categories, data.catalogue.category_names
    liked = profile.items[profile.interaction_columns.liked]
    counts = np.bincount(categories.take(liked).columns, minlength=len(names))
    top_categories = [
        max(
            categories.get_row_columns(item),
            key=lambda category_index: counts[category_index],
            default=None,
        )
        for item in items
    ]
    return [
        Reason(
            f"{names[category_index]}, like {counts[category_index]:,} that you liked", "category"
        )
        if category_index is not None and counts[category_index]
        else None
        for category_index in top_categories
    ]


def build_item_reason(
    data: Dataset, profile: UserProfile, entry: int, relation: str, kind: Kind
) -> Reason:
    """Return a reason that relates an item to the like at index `entry` of `profile`."""
    verb = "chose" if np.isnan(profile.ratings[entry]) else "rated highly"
    item = profile.items[entry]
    return Reason(f"{relation} {get_item_title(data, item)}, which you {verb}", kind, item)


def find_supported_sources(
    data: Dataset,
    profile: UserProfile,
    items: Array,
    strengths: Array,
    item_users: Csr | None = None,
    max_steps: int = 0,
) -> Array:
    """Return for each of `items` the strongest entry of `profile` that can explain it, or -1.

    `strengths` is `items` by the entries of `profile`. An entry qualifies if it is a like, its
    strength is positive, and at least `MIN_SUPPORT` other users like both items. `item_users`
    defaults to `data.fans`; it and `max_steps` are passed to `count_pair_support`.
    """
    strengths = strengths * (profile.interaction_columns.liked & (items[:, None] != profile.items))
    entries = np.argsort(-strengths, axis=1, kind="stable")[:, :MAX_SOURCES]
    positions, ranks = np.nonzero(np.take_along_axis(strengths, entries, axis=1) > 0)
    entries, sources = entries[positions, ranks], np.full(len(items), -1)
    if len(entries):
        pairs = profile.items[entries], items[positions]
        item_users = data.item_users if item_users is None else item_users
        counts = count_pair_support(data, item_users, profile, pairs, MIN_SUPPORT, max_steps)
        supported = np.flatnonzero(counts >= MIN_SUPPORT)
        explained, first_pairs = np.unique(positions[supported], return_index=True)
        sources[explained] = entries[supported[first_pairs]]
    return sources


def explain_by_cooccurrence(
    data: Dataset,
    profile: UserProfile,
    items: Array,
    strengths: Array,
    item_users: Csr | None = None,
) -> list[Reason | None]:
    """Return a reason of the kind `similar` for each item that has a supported source."""
    return [
        None if entry < 0 else build_item_reason(data, profile, entry, "like", "similar")
        for entry in find_supported_sources(data, profile, items, strengths, item_users)
    ]


def explain_by_predicted_rating(data: Dataset, items: Array, ratings: Array) -> list[Reason]:
    """Return the reasons for a list that is ordered by `ratings`, normalised from 0 to 1."""
    is_supported = data.scale.is_liked(ratings) & (data.item_counts[items] >= MIN_SUPPORT)
    reason = Reason("you are likely to rate it highly", "enjoyment")
    return [reason if has_support else NO_STRONG_REASON for has_support in is_supported]


def explain_by_similarity(
    data: Dataset, profile: UserProfile, items: Array, vectors: Array, item_users: Csr | None = None
) -> list[Reason | None]:
    """Return for each of `items` a reason that names the nearest liked item by `vectors`.

    The reason is None unless the cosine exceeds `MIN_COSINE` and the pair has enough support.
    """
    liked = np.flatnonzero(profile.interaction_columns.liked)
    if len(liked) == 0:
        return [None] * len(items)
    cosines = normalise_vectors(vectors[items]) @ normalise_vectors(vectors[profile.items[liked]]).T
    # Two items can co-occur only because they were released together, so the cosine is discounted
    # where the categories differ.
    categories = data.catalogue.categories
    if len(category_indices := sort_unique(categories.take(items).columns)):
        item_categories, liked_categories = (
            categories.take(indices).to_dense(category_indices)
            for indices in (items, profile.items[liked])
        )
        overlaps = (
            item_categories @ liked_categories.T / np.maximum(1, categories.lengths[items])[:, None]
        )
        cosines *= np.where(categories.lengths[items, None] > 0, 0.5 + 0.5 * overlaps, 1)
    strengths = np.zeros((len(items), len(profile.items)), np.float32)
    strengths[:, liked] = cosines * (cosines > MIN_COSINE)
    return explain_by_cooccurrence(data, profile, items, strengths, item_users)


def normalise_vectors(vectors: Array) -> Array:
    """Return `vectors` scaled to unit length along the last axis."""
    unit_vectors: Array = vectors / np.maximum(
        np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20
    )
    return unit_vectors
