"""The report's time series plots, its description of the held-out rows, and its selection of measures."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from elmx.cli import main
from elmx.plots import to_svg
from elmx.plots.time_series import plot_time_series
from elmx.report import performance
from elmx.report.report_data import collect_report_data
from elmx.report.timeline import build_timeline_sections

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2020-01-01", periods=200, name="day")
X = pd.DataFrame({"rain": np.sin(np.arange(200) / 9) + 0.05 * RNG.standard_normal(200)})
FLOW = (2 * X["rain"] + 0.1 * RNG.standard_normal(200)).rename("flow")


def collect_data(X, y=FLOW, *, alpha="auto", **options):
    model = elmx.ELMRegressor(5, alpha=alpha, random_state=0).fit(X[:150], y[:150])
    return collect_report_data(model, (X[:150], y[:150]), (X[150:], y[150:]), **options)


def get_caption_and_axes(section):
    caption, figure = section.blocks
    return caption.text, figure.axes[0]


def plot_values(times, **options):
    values = np.arange(len(times), dtype=float)[:, None]
    return plot_time_series(times, pd.DataFrame(values), values + 1, (values - 1, values + 2), **options)


@pytest.mark.parametrize("days", [DAYS, DAYS.strftime("%d/%m/%Y"), DAYS.tz_localize("Asia/Shanghai")])
def test_values_and_band_are_plotted_against_sorted_dates(days):
    newest_first = X.assign(day=days[::-1])
    data = collect_data(newest_first)
    (section,) = build_timeline_sections(data)
    caption, axes = get_caption_and_axes(section)
    observed, predicted = axes.lines
    assert caption == "The held-out rows span 2020-01-01 to 2020-02-19."
    assert_array_equal(observed.get_xdata(), DAYS[:50])
    assert_array_equal(observed.get_ydata(), FLOW[150:][::-1])
    assert_allclose(predicted.get_ydata(), data.adapter.model.predict(newest_first[150:])[::-1])
    band_edges = np.unique(axes.collections[0].get_paths()[0].vertices[:, 1])
    assert_allclose(band_edges, np.unique(data.adapter.model.predict_interval(newest_first[150:], 0.9)))


def test_sorted_dates_are_preferred_and_placeholder_dates_are_omitted():
    days = [*DAYS.strftime("%Y-%m-%d")[:-2], None, "9999-12-31"]
    (section,) = build_timeline_sections(collect_data(X.assign(built=RNG.permutation(DAYS), day=days)))
    assert get_caption_and_axes(section)[1].get_xlabel() == "day"
    assert "Showing 48 of 50 rows" in to_svg(section.blocks[1])


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (X.to_numpy(), "rows 151 to 200"),
        (X.set_axis(range(1000, 1200)), "rows 1,151 to 1,200"),
        (X.set_axis(pd.RangeIndex(1800, 2000, name="year")), "“year” 1950 to 1999"),
        (X.set_axis(DAYS), "2020-05-30 to 2020-07-18"),
    ],
)
def test_time_split_names_the_range_and_has_no_band_without_intervals(inputs, expected):
    (section,) = build_timeline_sections(collect_data(inputs, alpha=0.1, split="time"))
    caption, axes = get_caption_and_axes(section)
    assert caption == f"The held-out rows span {expected}."
    assert not axes.collections


def test_unordered_rows_have_no_time_series_plot():
    order = RNG.permutation(200)
    assert list(build_timeline_sections(collect_data(X.iloc[order], FLOW.iloc[order]))) == []


def test_detected_time_series_also_plots_the_latest_rows():
    model = elmx.TableModel("elm", n_hidden=5).fit(X.join(FLOW), "flow")
    _, estimator, training, held_out = model.validation_
    data = collect_report_data(estimator, training, held_out, "random", model.harder_)
    (_, random_axes), (caption, later_axes) = map(get_caption_and_axes, build_timeline_sections(data))
    assert_array_equal(np.unique(random_axes.lines[0].get_xdata()), held_out[0].index + 1)
    assert caption.endswith("rows 161 to 200.")
    r2 = elmx.score_table(*(line.get_ydata() for line in later_axes.lines))["r2"].item()
    assert r2 == pytest.approx(model.harder_.scores["r2"].item())


def test_interleaved_groups_are_plotted_consecutively():
    (section,) = build_timeline_sections(collect_data(X, split="time", groups=[2020.0, 2021.0] * 25))
    caption, axes = get_caption_and_axes(section)
    assert caption == "Held-out groups: 2020, 2021."
    assert_array_equal(axes.lines[0].get_ydata(), [*FLOW[150::2], *FLOW[151::2]])
    assert [label.get_text() for label in axes.child_axes[0].get_xticklabels()] == ["2020", "2021"]


def test_lines_break_at_gaps_and_at_repeated_times():
    line = plot_values(pd.Index([*range(20), *range(100, 120)])).axes[0].lines[0]
    assert np.flatnonzero(np.isnan(line.get_ydata())).tolist() == [20]
    axes = plot_values(DAYS[:10].repeat(2)).axes[0]
    assert np.isnan(axes.lines[0].get_ydata()[1::2]).all()
    assert len(axes.collections[1].get_segments()) == 20


def test_long_series_keeps_every_row_and_enlarges_the_maximum():
    figure = plot_values(pd.date_range("2000", periods=20_000, freq="h"))
    overview, detail = (axes.lines[0].get_ydata() for axes in figure.axes)
    assert_array_equal(overview, np.arange(20_000))
    assert_array_equal(detail, np.arange(19_850, 20_000))
    assert len(to_svg(figure)) < 300_000


def test_baselines_are_compared_by_the_first_measure():
    data = collect_data(X, measures=["kge", "bias"])
    table = performance.build_scores_section(data).blocks[0]
    expected = elmx.score_table(FLOW[:150], data.adapter.model.predict(X[:150]), measures="kge")["kge"].item()
    assert list(table)[:2] == ["KGE", "Bias"]
    assert table["KGE on training rows"].item() == f"{expected:.3f}"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"measures": "auc"}, "no measure 'auc'"), ({"groups": [1, 2]}, "each of 50 held-out rows")],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        collect_data(X, **options)


def test_fit_command_names_the_held_out_groups_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    years = np.repeat([f"<i>${year}$" for year in range(2012, 2022)], 20)
    X.join(FLOW).assign(**{"<u>year": years}).to_csv("river.csv", index=False)
    command = "fit river.csv -t flow -o m.elmx --model elm --n-hidden 5 --report r.html --split time"
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--group", "<u>year", "--measures", "nse,kge"])
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<table><tr><th>Output</th><th>NSE</th><th>KGE</th><th>NSE on training rows</th>" in html
    assert "Held-out groups of “&lt;u&gt;year”: &lt;i&gt;$2020$, &lt;i&gt;$2021$." in html
    assert ">&lt;i&gt;$2021$</text>" in html
    assert ">90% interval</text>" in html
    assert not re.search("<[iu]>", html)
