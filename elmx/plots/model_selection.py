"""Plots of model comparisons, hyperparameter searches, feature weights and pruning."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from elmx.analysis.comparison import Comparison
from elmx.analysis.frames import OptionalNames, to_float_frame
from elmx.metrics import METRICS
from elmx.plots.figures import (
    BLUE,
    ORANGE,
    PLOT_CONFIG,
    add_truncation_note,
    create_bar_panels,
    create_figure,
    create_panel_grid,
    draw_heatmap,
    format_label,
    get_font_families,
)
from elmx.training.cross_validation import SearchResult


def comparison(result: Comparison) -> Figure:
    """Plot each model's score on each split.

    Parameters
    ----------
    result : Comparison
        The result of `elmx.compare`.

    Returns
    -------
    Figure
        A panel per output, with a dot for each split and a bar at their mean.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> comparison(elmx.compare(X, y, ["linear", "mean"], runs=2)).axes[0].get_xlabel()
    'RMSE'
    """
    metric_name, positions = result.ranking_metric, np.arange(len(result.descriptions))
    figure, panels = create_bar_panels(result.outputs, len(positions))
    for axes, output in zip(panels, result.outputs, strict=False):
        values = result.by_split(output)
        axes.plot(values.to_numpy(), positions, "o", color=BLUE, alpha=0.45, markersize=5, markeredgewidth=0)
        axes.plot(values.mean(axis=1), positions, "|", color=ORANGE, markersize=14, markeredgewidth=2.5)
        axes.set_yticks(positions, map(format_label, values.index), fontfamily=get_font_families())
        axes.set_xlabel(METRICS[metric_name].title)
        # On a linear axis, one very large error would make the others indistinguishable.
        if (
            metric_name == "rmse"
            and 0 < values.min(axis=None) < values.max(axis=None) / PLOT_CONFIG.max_linear_ratio
        ):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
    return add_truncation_note(figure, outputs=(len(panels), len(result.outputs)))


def error_against_settings(model: Any) -> Figure:
    """Plot the training and the validation error against the number of nodes L and the penalty α.

    Parameters
    ----------
    model : ELMRegressorCV
        A fitted model.

    Returns
    -------
    Figure
        For each activation, both errors against L, ± their standard deviation over the folds, and a heatmap
        of the validation error. A star marks the lowest.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.ELMRegressorCV((5, 10), random_state=0).fit(X, y)
    >>> error_against_settings(model).axes[0].get_xlabel()
    'Nodes, L'
    """
    errors = np.maximum(1 - _get_fitted_attribute(model, "cv_scores_", "ELMRegressorCV"), 1e-16)
    node_counts, alphas, activations = map(np.atleast_1d, (model.n_hidden, model.alphas, model.activations))
    node_order, alpha_order = np.argsort(node_counts), np.argsort(alphas)
    node_counts, alphas, errors = (
        node_counts[node_order],
        alphas[alpha_order],
        errors[:, node_order][:, :, alpha_order],
    )
    min_error = np.nanmin(errors)
    # Without the clip, very large errors would use up the color range.
    max_error = np.clip(np.nanmax(errors), 1.1 * min_error, 10 * min_error)
    colors, ticks = LogNorm(min_error, max_error), np.geomspace(min_error, max_error, 5)

    figure = create_figure(PLOT_CONFIG.figure_width, 0.3 + 3.1 * len(activations))
    grid = figure.subplots(len(activations), 2, squeeze=False, width_ratios=(2, 3))
    for index, ((curve, surface), activation, table) in enumerate(
        zip(grid, activations, errors, strict=True)
    ):
        best_alphas = alpha_order[np.where(np.isnan(table), np.inf, table).argmin(axis=1)]
        _draw_error_curves(curve, model._search_result, node_counts, (index, node_order, best_alphas))
        curve.set_title(f"{activation}, at the best α for each L", fontsize="medium")
        image = draw_heatmap(surface, table.T, [f"{a:.3g}" for a in alphas], node_counts, "viridis_r", colors)
        surface.set(xlabel="Nodes, L", ylabel="Penalty, α")
        surface.plot(
            *np.nonzero(table == min_error), "*", color="white", markeredgecolor="black", markersize=13
        )
        colorbar = figure.colorbar(image, ticks=ticks, format="%.3g", extend="max", label="1 − R²")
        colorbar.minorticks_off()
    return figure


def _draw_error_curves(axes: Axes, search: SearchResult, node_counts: np.ndarray, settings: Any) -> None:
    """Draw 1 − R² against L. `settings` indexes the activation, and a width and an α for each point."""
    if search.training_errors is None or search.target_variances is None:  # an older file has only the means
        by_fold = {"Validation": 1 - search.scores[settings][:, None]}
    else:
        pairs = ("Validation", search.errors), ("Training", search.training_errors)
        by_fold = {name: (errors[settings] / search.target_variances).mean(axis=-1) for name, errors in pairs}
    means = []
    for (name, values), color, marker in zip(by_fold.items(), (BLUE, ORANGE), "os", strict=False):
        folds = pd.DataFrame(values).replace(np.inf, np.nan)
        means.append(folds.mean(axis=1))
        axes.errorbar(
            node_counts,
            means[-1],
            folds.std(axis=1),
            fmt=f"{marker}-",
            color=color,
            markersize=4,
            capsize=2,
            label=name,
        )
    if 0 < (best := means[0].min()) < means[0].max() / PLOT_CONFIG.max_linear_ratio:
        axes.set_yscale("log")
        # A layer that interpolates has a training error of 1e-16, which would flatten both curves.
        axes.set_ylim(max(np.nanmin(means), best / 100) / 2, 3 * np.nanmax(means))
    axes.set(xlabel="Nodes, L", ylabel="Error, 1 − R²")
    axes.legend()


def feature_weights(model: Any, names: OptionalNames = None) -> Figure:
    """Plot the feature weights of a model's distance. They are not importances: see `importances`.

    Parameters
    ----------
    model : estimator
        A fitted FWKELM or automatic model.
    names : list of str, optional
        The names of the inputs. By default `feature_names_in_`, or x1, x2, …

    Returns
    -------
    Figure
        A bar per input, largest first, ± the bootstrap standard deviation if there is one.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> len(feature_weights(elmx.FWKELMRegressor(5, random_state=0).fit(X, y)).axes[0].patches)
    6
    """
    weights = _get_fitted_attribute(model, "feature_weights_", "FWKELM")
    weight_std = getattr(model, "feature_weights_std_", np.zeros_like(weights))
    inputs = to_float_frame(
        [weights], getattr(model, "feature_names_in_", None) if names is None else names, "x"
    )
    shown = np.argsort(-weights, kind="stable")[: PLOT_CONFIG.max_labels]
    figure = create_figure(PLOT_CONFIG.figure_width, 1.1 + 0.25 * len(shown))
    axes, positions = figure.subplots(), np.arange(len(shown))
    axes.barh(
        positions, weights[shown], xerr=weight_std[shown] if weight_std.any() else None, color=BLUE, capsize=2
    )
    axes.set_yticks(positions, map(format_label, inputs.columns[shown]), fontfamily=get_font_families())
    axes.set(xlabel="Weight in the distance between rows", ylim=(len(shown) - 0.4, -0.6))
    return add_truncation_note(figure, inputs=(len(shown), len(weights)))


def pruning_curve(model: Any) -> Figure:
    """Plot the training RMSE against the number of highest-ranked nodes kept.

    Parameters
    ----------
    model : estimator
        A fitted model with one hidden layer.

    Returns
    -------
    Figure
        A panel per output.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.ELMRegressor(10, random_state=0).fit(X, y)
    >>> pruning_curve(model).axes[0].get_xlabel()
    'Nodes kept'
    """
    rmse = _get_fitted_attribute(model, "pruning_curve", "model of one hidden layer")()
    outputs = to_float_frame(rmse, getattr(model, "classes_", model.target_names_), "y").columns
    figure, panels = create_panel_grid(outputs)
    for axes, curve in zip(panels, rmse.T, strict=False):
        axes.plot(np.arange(1, len(curve) + 1), curve, color=BLUE)
        axes.set(xlabel="Nodes kept", ylabel="Training RMSE", ylim=(0, None))
    return add_truncation_note(figure, outputs=(len(panels), len(outputs)))


def _get_fitted_attribute(model: Any, attribute: str, expected_model: str) -> Any:
    if not hasattr(model, attribute):
        raise ValueError(f"model: this plot needs a fitted {expected_model}; got {type(model).__name__}.")
    return getattr(model, attribute)
