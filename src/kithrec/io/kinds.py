"""The meanings of event kinds, and the kind names that applications commonly use."""

from collections.abc import Mapping
from enum import IntEnum

from kithrec.io.schemas import normalise_name


class Meaning(IntEnum):
    """What an event of some kind says about a user and an item."""

    #: The event's value is a rating.
    RATING = 0
    LIKE = 1
    DISLIKE = 2
    #: The user consumed the item and gave no opinion.
    SEEN = 3
    #: A weak positive signal. The item may still be recommended.
    INTEREST = 4
    #: Cancels all earlier events for the same user and item.
    REMOVE = 5

    @property
    def label(self) -> str:
        return self.name.lower()


_NAMES_BY_MEANING = {
    Meaning.RATING: "rating rate rated review reviewed",
    Meaning.LIKE: "like liked love loved favourite favorite favourited favorited fav star starred "
    "purchase purchased buy bought order ordered transaction play played listen checkin upvote "
    "thumbsup",
    Meaning.DISLIKE: "dislike disliked downvote thumbsdown hate hide notinterested",
    Meaning.SEEN: "seen read watched watch currentlyreading",
    Meaning.INTEREST: "interest view viewed pageview pv click clicked cart addtocart basket "
    "wishlist addtowishlist watchlist toread wanttoread bookmark save saved "
    "viewitem viewitemlist selectitem viewcart begincheckout addshippinginfo addpaymentinfo "
    "productview listview listclick checkoutstep",
    Meaning.REMOVE: "remove removed delete deleted unrate unlike unliked unstar unstarred "
    "unfavourite unfavorite unfavourited unfavorited",
}
DEFAULT_KIND_MEANINGS = {
    name: meaning for meaning, names in _NAMES_BY_MEANING.items() for name in names.split()
}


def is_known_kind(name: str) -> bool:
    """Return whether the kind `name` has a default meaning."""
    return normalise_name(name) in DEFAULT_KIND_MEANINGS


def parse_meanings(labels: Mapping[str, str]) -> dict[str, Meaning]:
    """Return, by kind, the meaning that has each of `labels`."""
    return {kind: Meaning[label.upper()] for kind, label in labels.items()}
