"""Plots of a model and its data. Each returns a matplotlib Figure and leaves pyplot's state alone."""

from elmx.analysis.correlations import correlation_table
from elmx.plots.features import correlations, importances, response_curves
from elmx.plots.figures import to_svg
from elmx.plots.model_selection import comparison, error_against_settings, feature_weights, pruning_curve
from elmx.plots.predictions import confusion, error_per_sample, predicted_against_actual

__all__ = [
    "comparison",
    "confusion",
    "correlation_table",
    "correlations",
    "error_against_settings",
    "error_per_sample",
    "feature_weights",
    "importances",
    "predicted_against_actual",
    "pruning_curve",
    "response_curves",
    "to_svg",
]
