"""Resolution of a request's user ids, `Guest`s and `User`s into model profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.data.resolver import Resolver
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError, UnknownIdError, format_examples
from kithrec.io.cells import to_id, to_list
from kithrec.io.kinds import Meaning
from kithrec.models.user_batch import InteractionColumns, UserBatch, UserProfile
from kithrec.recommender.inputs.recent import LATEST_TIME, RecentState
from kithrec.recommender.requests import Guest, InlineData, User, UserSpec


@dataclass(frozen=True)
class ResolvedUsers:
    """The distinct users of one request, in a canonical order."""

    user_batch: UserBatch
    names: list[str]
    #: A mask of the ids that have no data.
    is_unknown: Array
    #: The guests come last in `names`.
    guest_count: int = 0

    @property
    def user_ids(self) -> list[str]:
        """The `names` that are ids, which a guest's name is not."""
        return self.names[: len(self.names) - self.guest_count]

    def take_user(self, index: int) -> ResolvedUsers:
        return ResolvedUsers(
            self.user_batch.take_user(index),
            [self.names[index]],
            self.is_unknown[index : index + 1],
            int(index >= len(self.names) - self.guest_count),
        )

    @staticmethod
    def from_ids(names: list[str], recent: RecentState) -> ResolvedUsers:
        user_batch = recent.drop_erased_friends(recent.get_user_batch(names))
        return ResolvedUsers(user_batch, names, recent.mark_unknown(names, user_batch))

    @staticmethod
    def from_specs(
        specs: Sequence[UserSpec], resolver: Resolver, recent: RecentState
    ) -> ResolvedUsers:
        inline_specs = [spec for spec in specs if isinstance(spec, InlineData)]
        users = [spec for spec in inline_specs if isinstance(spec, User)]
        plain_ids = {to_id(spec) for spec in specs if not isinstance(spec, InlineData)}
        resolved = ResolvedUsers.from_ids(
            sorted(plain_ids.union(to_id(spec.id) for spec in users)), recent
        )
        if resolver.strict and resolved.is_unknown.any():
            user_id = resolved.names[resolved.is_unknown.argmax()]
            resolver.resolve_id("user", resolver.data.users, user_id)
            # The model still has an index for a user who was erased after its last update.
            raise UnknownIdError(f"Unknown user {format_examples([user_id])}.")
        if not inline_specs:
            return resolved
        profiles = dict(zip(resolved.names, resolved.user_batch, strict=True))
        for user in users:
            name = to_id(user.id)
            profiles[name] = _apply_inline_data(
                profiles[name], user, resolver, recent.get_block_partners(name)
            )
        guests = [spec for spec in inline_specs if isinstance(spec, Guest)]
        profiles |= _build_guest_profiles(guests, set(profiles), resolver)
        is_unknown = np.append(
            resolved.is_unknown, np.zeros(len(profiles) - len(resolved.names), bool)
        )
        user_batch = recent.drop_erased_friends(UserBatch.from_profiles(list(profiles.values())))
        return ResolvedUsers(
            user_batch, list(profiles), is_unknown, len(profiles) - len(resolved.names)
        )


def _build_guest_profiles(
    guests: list[Guest], used_names: set[str], resolver: Resolver
) -> dict[str, UserProfile]:
    empty_profile = UserBatch.from_users(resolver.data, np.array([UNKNOWN]))[0]
    profiles: dict[str, UserProfile] = {}
    for number, guest in enumerate({id(guest): guest for guest in guests}.values(), 1):
        name = to_id(guest.name or ("guest" if len(guests) == 1 else f"guest {number}"))
        while name in used_names or name in profiles:
            name += " (guest)"
        profiles[name] = _apply_inline_data(empty_profile, guest, resolver)

    def build_sort_key(name: str) -> tuple[bytes, ...]:
        profile = profiles[name]
        return (
            profile.items.tobytes(),
            profile.ratings.tobytes(),
            profile.friends.tobytes(),
            name.encode(),
        )

    return {name: profiles[name] for name in sorted(profiles, key=build_sort_key)}


def _apply_inline_data(
    profile: UserProfile,
    spec: InlineData,
    resolver: Resolver,
    block_partners: frozenset[str] = frozenset(),
) -> UserProfile:
    if item_ratings := _collect_ratings(spec, resolver):
        profile = _apply_ratings(profile, item_ratings, resolver)
    friends = dict(zip(profile.friends.tolist(), profile.friend_weights.tolist(), strict=True))
    for friend in to_list(spec.friends):
        if (friend_index := resolver.resolve_id("user", resolver.data.users, friend)) == UNKNOWN:
            resolver.notes.append(f"Unknown friend {format_examples([friend])} was left out.")
        elif resolver.data.users[friend_index] in block_partners:
            continue  # A note would disclose the block.
        elif friend_index != profile.index and friend_index not in friends:
            friends[friend_index] = (
                float(np.median(profile.friend_weights)) if len(profile.friends) else 1.0
            )
    if len(friends) == len(profile.friends):
        return profile
    order = sorted(friends)
    weights = np.array([friends[friend] for friend in order], np.float32)
    return replace(profile, friends=np.array(order, np.int32), friend_weights=weights, fresh=True)


def _apply_ratings(
    profile: UserProfile, item_ratings: dict[int, float], resolver: Resolver
) -> UserProfile:
    scale, count = resolver.data.scale, len(item_ratings)
    items = np.array([*item_ratings], np.int32)
    ratings = np.array([*item_ratings.values()], np.float32)
    counts = np.full(count, scale.typical_count, np.float32)
    meanings = np.where(np.isnan(ratings), Meaning.LIKE, Meaning.RATING).astype(np.uint8)
    columns = InteractionColumns(
        ratings, scale.is_liked(ratings), meanings, counts, 2 * LATEST_TIME + np.arange(count)
    )
    preferences = scale.compute_preferences(ratings, counts)
    # A repeated like must not lower the preference for an item with a high count.
    _, new_indices, existing_indices = np.intersect1d(
        items, profile.items, assume_unique=True, return_indices=True
    )
    preferences[new_indices] = np.maximum(
        preferences[new_indices], profile.tastes[existing_indices] * columns.liked[new_indices]
    )
    counts[new_indices] = profile.interaction_columns.counts[existing_indices] + 1
    items, latest = np.unique(np.append(items, profile.items), return_index=True)
    return replace(
        profile,
        items=items,
        tastes=np.append(preferences, profile.tastes)[latest],
        interaction_columns=InteractionColumns(
            *map(np.append, columns, profile.interaction_columns, strict=False)
        ).take(latest),
        fresh=True,
    )


def _collect_ratings(spec: InlineData, resolver: Resolver) -> dict[int, float]:
    """Return the normalised rating by item index, in input order. NaN is an unrated like."""
    scale = resolver.data.scale
    if spec.ratings and scale.feedback != "ratings":
        raise KithrecError("This model was fitted without ratings. Give likes and dislikes.")
    like_rating = 1.0 if scale.feedback == "ratings" else np.nan
    item_ratings = {resolver.resolve_item(item): 0.0 for item in to_list(spec.dislikes)}
    for item in to_list(spec.likes):
        if (
            item_ratings.setdefault(item_index := resolver.resolve_item(item), like_rating) == 0
            and item_index != UNKNOWN
        ):
            resolver.raise_or_note(
                f"{format_examples([item])} is both a like and a dislike.", "It is a dislike."
            )
    for item, rating in spec.ratings.items():
        if rating == scale.unrated:
            item_ratings[resolver.resolve_item(item)] = np.nan
        elif isinstance(rating, int | float | np.number) and scale.low <= rating <= scale.high:
            item_ratings[resolver.resolve_item(item)] = float(
                scale.normalise_ratings(np.array([rating]))[0]
            )
        else:
            raise KithrecError(
                f"The rating {rating!r} for {format_examples([item])} is not on the model's scale, "
                f"{scale.low:g} to {scale.high:g}."
            )
    item_ratings.pop(UNKNOWN, None)
    return item_ratings
