import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from elmx import plots

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((60, 3)) ** [1, 4, 0] * 0.1, columns=["温度", r"$\oops$ <b>", "constant"])
Y = pd.DataFrame({"_cost $ in $": X["温度"] * 2, "flat": 3.0})


def extract_texts(figure):
    """Return the figure's text elements. Parsing also checks that the SVG is well-formed."""
    return {
        "".join(node.itertext())
        for node in ElementTree.fromstring(plots.to_svg(figure)).iterfind(".//{*}text")
    }


def test_predictions_are_plotted_against_the_actual_values():
    figure = plots.predicted_against_actual(Y, Y.to_numpy() + 1)
    assert_allclose(figure.axes[0].collections[0].get_offsets(), Y.iloc[:, [0, 0]] + [0, 1])
    assert set(Y) <= extract_texts(figure)


def test_errors_are_predicted_minus_actual():
    figure = plots.error_per_sample([1, 2, 3], [1, 4, 2], names=["load"])
    assert_array_equal(figure.axes[1].lines[-1].get_xydata(), [[1, 0], [2, 2], [3, -1]])
    assert "load" in extract_texts(figure)


@pytest.mark.parametrize(
    ("plot", "note"),
    [
        (plots.predicted_against_actual, "5,000 of 200,000 rows"),
        (plots.error_per_sample, "300 of 200,000 rows"),
    ],
)
def test_large_inputs_are_subsampled_with_note(plot, note):
    y = RNG.random(200_000)
    svg = plots.to_svg(plot(y, y + 0.1))
    assert note in svg
    assert len(svg) < 500_000


def test_thirty_outputs_each_get_a_panel():
    wide = RNG.random((10, 32))
    figure = plots.predicted_against_actual(wide, wide)
    assert [axes.get_title() for axes in figure.axes] == [f"y{n}" for n in range(1, 31)]
    assert figure.get_suptitle() == "Showing 30 of 32 outputs"


def test_the_star_marks_the_chosen_settings_whatever_their_order():
    model = elmx.ELMRegressorCV((12, 2, 6), alphas=(10, 1e-4), activations="tanh", random_state=0).fit(X, Y)
    figure = plots.error_against_settings(model)
    ((column, row),) = figure.axes[1].lines[0].get_xydata().astype(int)
    assert ((2, 6, 12)[column], (1e-4, 10)[row]) == (
        model.best_params_["n_hidden"],
        model.best_params_["alpha"],
    )
    assert "Penalty, α" in extract_texts(figure)


def test_sweep_plots_both_errors_with_their_deviation_over_folds():
    targets = np.asarray(Y)[:, :1]
    model = elmx.ELMRegressorCV((12, 2), alphas=[1e-3], cv=3, random_state=0).fit(X, targets)
    curves = plots.error_against_settings(model).axes[0].containers
    assert [curve.get_label() for curve in curves] == ["Validation", "Training"]
    for curve, errors in zip(curves, (model.cv_errors_, model.cv_training_errors_), strict=True):
        by_fold = errors[0, ::-1, 0, :, 0] / targets.var()
        lower, upper = np.array(curve.lines[2][0].get_segments())[:, :, 1].T
        np.testing.assert_allclose(
            [upper + lower, upper - lower], 2 * np.array([by_fold.mean(1), by_fold.std(1, ddof=1)])
        )


def test_feature_weights_are_sorted_with_std_error_bars():
    model = elmx.FWKELMRegressor(5, random_state=0).fit(X, Y)
    figure = plots.feature_weights(model)
    whiskers, bars = figure.axes[0].containers
    order = np.argsort(-model.feature_weights_)
    assert_allclose(bars.datavalues, model.feature_weights_[order])
    lengths = [np.ptp(segment[:, 0]) for segment in whiskers.lines[2][0].get_segments()]
    assert_allclose(lengths, 2 * model.feature_weights_std_[order])
    assert set(X) <= extract_texts(figure)


def test_correlations_match_pandas_and_skip_constant_columns():
    table = plots.correlation_table(X, Y)
    assert_allclose(table.iloc[:2, 0], X.iloc[:, :2].corrwith(Y.iloc[:, 0]))
    assert table.loc["constant"].isna().all()
    assert table["flat"].isna().all()
    assert {*X, *Y, "1.00"} <= extract_texts(plots.correlations(X, Y))


def test_of_400_inputs_the_strongest_are_shown():
    wide = RNG.random((50, 400))
    assert {"x400", "Showing 40 of 400 inputs"} <= extract_texts(plots.correlations(wide, -wide[:, -1]))


def test_the_pruning_curve_has_a_point_per_node():
    model = elmx.ELMRegressor(8, random_state=0).fit(X, Y)
    figure = plots.pruning_curve(model)
    assert_allclose(figure.axes[0].lines[0].get_ydata(), model.pruning_curve()[:, 0])
    assert set(Y) <= extract_texts(figure)


def test_confusion_counts_actual_labels_down_and_predicted_across():
    figure = plots.confusion(["a", "a", "b"], ["a", "c", "c"])
    assert_array_equal(figure.axes[0].images[0].get_array(), [[1, 0, 1], [0, 0, 1], [0, 0, 0]])


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="needs a fitted ELMRegressorCV"):
        plots.error_against_settings(elmx.ELMRegressor(3).fit(X, Y))
    with pytest.raises(ValueError, match="needs a fitted FWKELM"):
        plots.feature_weights(elmx.FWKELMRegressor())
    with pytest.raises(ValueError, match="shape"):
        plots.predicted_against_actual(Y, Y["flat"])


def test_a_notebook_displays_a_figure():
    shown, _ = DisplayFormatter().format(plots.correlations(X, Y))
    assert "温度" in shown["image/svg+xml"]


@pytest.mark.slow
def test_pyplot_is_never_imported():
    script = (
        "import sys; from elmx import plots; plots.to_svg(plots.confusion([0], [0]));"
        "sys.exit('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
