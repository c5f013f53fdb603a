"""Base class of the strategies, which select a ranked list from a members-by-items matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from kithrec.compute.kernel import Array
from kithrec.models.request import Request
from kithrec.options import Configurable, Options
from kithrec.strategies.normalisation import ScoreNormalisation


class Selection(NamedTuple):
    """The items that a strategy selected.

    Attributes:
        columns: Distinct column indices of the score matrix, in rank order.
        scores: The value of the strategy's objective for each entry of `columns`.
    """

    columns: Array
    scores: Array


class Strategy[OptionsT: Options](Configurable[OptionsT], ABC):
    """Base class of the group aggregation strategies. A subclass implements `select`.

    Attributes:
        needs: The normalisation of the scores that `select` receives: "unit" (the whole matrix
            scaled to [0, 1]), "own-unit" (each row scaled to [0, 1]), "probability" or "rank".
        takes_weights: Whether the strategy supports member weights. If not, a request with weights
            is rejected.
        depends_on_length: Whether the first items of the list can change when `n` grows.
    """

    needs: ClassVar[ScoreNormalisation] = "unit"
    takes_weights: ClassVar[bool] = False
    depends_on_length: ClassVar[bool] = True

    @abstractmethod
    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        """Select exactly `n` columns of `scores`.

        Args:
            scores: Read-only matrix of members by candidates, normalised as `needs` declares.
            seen: Boolean mask of the same shape. A member abstains where it is true. Every column
                has at least one member who does not abstain.
            request: The members, their weights and the dataset.
            n: The list length, from 1 to the number of columns.

        Returns:
            The selected columns in rank order, with their scores.
        """

    def select_each(
        self, scores: Array, seen: Array, request: Request, lengths: Sequence[int]
    ) -> list[Selection]:
        """Run `select` for several list lengths. Override it to share work between them.

        Args:
            scores: As for `select`.
            seen: As for `select`.
            request: As for `select`.
            lengths: The values of `n`.

        Returns:
            One selection for each entry of `lengths`.
        """
        if self.depends_on_length:
            return [self.select(scores, seen, request, n) for n in lengths]
        columns, objective_values = self.select(scores, seen, request, max(lengths))
        return [Selection(columns[:n], objective_values[:n]) for n in lengths]
