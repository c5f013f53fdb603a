"""The options for loading data, and the inferred settings that a dataset stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from kithrec.data.scale import Feedback
from kithrec.errors import KithrecError
from kithrec.io.kinds import Meaning
from kithrec.io.schemas import normalise_name
from kithrec.io.table import InferredSchema, ReadOptions


@dataclass(frozen=True)
class DataOptions(ReadOptions):
    """The options for loading data, in addition to those of `ReadOptions`.

    Attributes:
        feedback: What the rating column holds. By default it is inferred.
        scale: The lowest and highest rating. By default they are inferred.
        liked_from: The fraction of the scale from which a rating is a like.
        disliked_to: The fraction of the scale up to which a rating is a dislike.
        zero: Whether 0 means no rating, or is the lowest rating.
        unrated: A value that means no rating, such as -1.
        kinds: The meaning of each event kind that has no default meaning.
        mutual_links: Whether each link also applies in the reverse direction.
        public_likes: Whether likes are public, so that reasons may name friends.
        clear_empty: Whether an empty cell in the items table clears the existing value.
    """

    feedback: Feedback | None = None
    scale: tuple[float, float] | None = None
    liked_from: float | None = None
    disliked_to: float | None = None
    zero: Literal["unrated", "rating"] | None = None
    unrated: float | None = None
    kinds: Mapping[str, str] = field(default_factory=dict)
    mutual_links: bool | None = None
    public_likes: bool | None = None
    clear_empty: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feedback not in (None, *get_args(Feedback)):
            raise KithrecError(
                f"`feedback` must be one of {get_args(Feedback)}, got {self.feedback!r}."
            )
        if self.zero not in (None, "unrated", "rating"):
            raise KithrecError(f"`zero` must be 'unrated' or 'rating', got {self.zero!r}.")
        if self.zero == "unrated" and self.unrated not in (None, 0):
            raise KithrecError("Only one value can mean no rating: pass `zero` or `unrated`.")
        if self.scale is not None and self.feedback not in (None, "ratings"):
            raise KithrecError(f"`scale` applies to ratings, not to {self.feedback} feedback.")
        words = [meaning.label for meaning in Meaning]
        if not isinstance(self.kinds, Mapping) or not set(self.kinds.values()) <= set(words):
            raise KithrecError(f"`kinds` must map each name to one of: {', '.join(words)}.")

    @property
    def unrated_value(self) -> float | None:
        return 0 if self.zero == "unrated" else self.unrated

    @property
    def meanings(self) -> dict[str, Meaning]:
        return {normalise_name(name): Meaning[word.upper()] for name, word in self.kinds.items()}

    def get_thresholds(self) -> dict[str, Any]:
        """Return the like and dislike thresholds that are set, as arguments for `Scale`."""
        thresholds = {"liked_from": self.liked_from, "disliked_to": self.disliked_to}
        return {name: threshold for name, threshold in thresholds.items() if threshold is not None}


@dataclass(frozen=True)
class IngestConfig:
    """The settings inferred when the data was loaded. They are stored, and apply to updates."""

    #: The format of each table, by name, such as "ratings" or "links".
    tables: Mapping[str, InferredSchema] = field(default_factory=dict)
    #: The meaning of each kind name in the data.
    kinds: Mapping[str, Meaning] = field(default_factory=dict)
    mutual_links: bool = False
    public_likes: bool = False
    #: For implicit feedback, the constant value of the rating column, if there was one.
    constant: float | None = None
    #: Whether `feedback="implicit"` was passed, so that the rating column is ignored.
    ignores_ratings: bool = False
    #: The measured preference weight of each weak kind, by name.
    weights: Mapping[str, float] = field(default_factory=dict)
    #: The licence terms and attribution of the background data, if any.
    background: str | None = None

    @property
    def kind_names(self) -> list[str]:
        """The names that event kinds index into. Index `m` is the generic kind of meaning `m`."""
        return [*(f":{meaning.label}" for meaning in Meaning), *sorted(self.kinds)]

    def map_kind_indices(self, extended: IngestConfig) -> list[int]:
        """Return the index of each of `kind_names` in `extended`, which has more kinds."""
        names = extended.kind_names
        return [names.index(name) for name in self.kind_names]

    @property
    def meanings(self) -> list[Meaning]:
        """The meaning of each of `kind_names`."""
        return [*Meaning, *(self.kinds[name] for name in sorted(self.kinds))]
