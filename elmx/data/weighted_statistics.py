"""Weighted statistics of the columns of a host table, m×p. `weights` are m values that sum to one."""

import numpy as np


def compute_variance(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the variance of each column, which is exactly zero for a constant one."""
    table = table - table[0]
    return weights @ (table - weights @ table) ** 2


def standardize(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the columns with mean zero and variance one. A constant column becomes zero."""
    std = np.sqrt(compute_variance(table, weights))
    return (table - weights @ table) / np.where(std > 0, std, np.inf)


def compute_median(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the lower median of each column, which is one of its values."""
    return compute_median_bounds(table, weights)[0]


def compute_median_bounds(table: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the lower and the upper median of each column, 2×p. NaN is ignored, and weights need no sum.

    They differ where the weight divides evenly between two values.
    """
    columns = np.array(table.T, np.float64, order="C")
    if (weights is None or weights.min() == weights.max()) and not np.isnan(columns).any():
        columns.sort()
        return columns[:, [(len(table) - 1) // 2, len(table) // 2]].T
    order = np.argsort(columns)  # NaN sorts last
    columns = np.take_along_axis(columns, order, axis=1)
    cumulative = np.cumsum(np.where(np.isnan(columns), 0, 1 if weights is None else weights[order]), axis=1)
    ranks = [
        (cumulative < cumulative[:, -1:] * fraction).sum(axis=1) for fraction in (0.5 - 1e-9, 0.5 + 1e-9)
    ]
    return columns[np.arange(len(columns)), ranks]


def compute_robust_mean(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of each column of absolute deviations, with little influence from outliers.

    The top 1 % are capped. Values that still dominate the mean, so that nine tenths of the nonzero
    deviations are below a tenth of it, are dropped.
    """
    rank = int(0.99 * (len(deviations) - 1))
    cap = np.partition(deviations.T, rank, axis=1)[:, rank]
    deviations = np.minimum(deviations, np.where(cap > 0, cap, np.inf))  # a rare flag has a cap of zero
    while True:
        mean, nonzero_weight = weights @ deviations, weights @ (deviations > 0)
        is_large = deviations > mean / 10
        has_outliers = (mean > 0) & (weights @ is_large < nonzero_weight / 10)
        if not has_outliers.any():
            return mean
        deviations = np.where(is_large & has_outliers, 0, deviations)
