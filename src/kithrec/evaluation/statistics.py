"""Means, confidence intervals and paired t-tests for dependent observations.

Members of a group share a list, and a user may occur in several groups and in every seed. The
variance is therefore clustered two ways, by list and by user (Cameron, Gelbach and Miller, 2011).
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from kithrec.compute.kernel import Array


@dataclass(frozen=True)
class Estimate:
    """A mean with its standard error and degrees of freedom."""

    mean: float
    error: float
    degrees_of_freedom: int

    @property
    def margin(self) -> float:
        """The half-width of the 95% confidence interval."""
        return (
            float(special.stdtrit(self.degrees_of_freedom, 0.975) * self.error)
            if self.degrees_of_freedom
            else np.inf
        )

    @property
    def p_value(self) -> float:
        """The unadjusted two-sided p-value for the null hypothesis that the mean is 0."""
        if self.degrees_of_freedom == 0 or self.mean == 0:
            return 1.0
        return float(
            2 * special.stdtr(self.degrees_of_freedom, -abs(self.mean) / max(self.error, 1e-300))
        )


class Clusters:
    """Cluster assignments of result rows. Each list has equal weight, whatever its group's size."""

    def __init__(self, members: pl.DataFrame) -> None:
        owner = "group" if "group" in members.columns else "user"
        cluster_ids = members.select(
            lists=pl.struct("seed", owner).rank("dense") - 1,
            users=pl.col("user").rank("dense") - 1,
        )
        self._list_indices, self._user_indices = (
            column.to_numpy().astype(np.int64) for column in cluster_ids
        )
        list_sizes = np.bincount(self._list_indices)
        self.weights = 1 / list_sizes[self._list_indices] / len(list_sizes)

    def compute_mean(self, values: Array) -> float:
        return float((self.weights * values).sum())

    def estimate(self, values: Array) -> Estimate:
        mean = self.compute_mean(values)
        weighted_residuals = self.weights * (values - mean)
        by_list, by_user = (
            np.bincount(ids, weighted_residuals) for ids in (self._list_indices, self._user_indices)
        )
        degrees = min(len(by_list), len(by_user)) - 1
        one_way_variances = [(sums**2).sum() for sums in (by_list, by_user)]
        variance = max(
            sum(one_way_variances) - (weighted_residuals**2).sum(), *one_way_variances
        ) * (1 + 1 / max(degrees, 1))
        return Estimate(mean, float(np.sqrt(variance)), degrees)


def adjust_p_values(p_values: Array) -> Array:
    """Return `p_values` adjusted for multiple comparisons by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(0, 1)
    return adjusted
