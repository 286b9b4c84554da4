import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

TIMES = pd.date_range("1968-12-30 01:30", periods=300, freq="53h") + pd.DateOffset(years=30)


def make_table(values):
    return pd.DataFrame({"t": values})


def get_feature(encode, name, values):
    return encode(make_table(values))[:, encode.feature_names.index(f"t ({name})")]


def test_dates_encode_their_daily_weekly_and_yearly_phase(fit_encoding):
    encode, hours = fit_encoding(make_table(TIMES)), TIMES.hour + TIMES.minute / 60
    assert_allclose(get_feature(encode, "hour sine", TIMES), np.sin(2 * np.pi * hours / 24), atol=1e-12)
    assert_array_equal(get_feature(encode, "weekend", TIMES), TIMES.day_of_week >= 5)
    season = np.cos(2 * np.pi * TIMES.day_of_year / 365.25)
    assert_allclose(get_feature(encode, "season cosine", TIMES), season, atol=0.03)
    edges = pd.to_datetime(["1960-01-01 23:59", "1960-01-02 00:00", "2024-06-02 23:59", "2024-06-03 00:00"])
    assert_array_equal(get_feature(encode, "weekend", edges), [0, 1, 1, 0])


def test_trend_is_clipped_at_the_last_training_date(fit_encoding):
    later = [TIMES[0], TIMES[-1], TIMES[-1] + pd.DateOffset(years=9)]
    years = (TIMES[-1] - TIMES[0]) / pd.Timedelta(days=365.2425)
    assert_allclose(get_feature(fit_encoding(make_table(TIMES)), "trend", later), [0, years, years])


@pytest.mark.parametrize(
    ("step", "periods", "expected"),
    [
        ("min", 300, {"trend"}),
        ("h", 72, {"hour", "half-day", "trend"}),
        ("D", 100, {"weekday", "weekend", "trend"}),
        ("MS", 60, {"season", "trend"}),
        ("YS", 60, {"trend"}),
    ],
)
def test_only_cycles_covered_in_training_become_features(fit_encoding, step, periods, expected):
    encode = fit_encoding(make_table(pd.date_range("2020", periods=periods, freq=step)))
    assert {name.split()[0] for name in encode.column_encoders[0].features} == expected


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%Y/%m/%d %H:%M",
        "%Y年%m月%d日 %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %I:%M%p",
        "%A, %d %B %Y %H:%M",
        "%a %d/%m/%Y %H:%M CEST",
        "%a %b %d %H:%M:%S UTC %Y",
        "%d%b%Y:%H:%M:%S",
        "%d/%b/%Y:%H:%M:%S +0100",
        "%d.%m.%Y %H:%M:%S,000",
        "%Y%m%d:%H%M",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_text_dates_equal_typed_dates_and_keep_day_first(fit_encoding, pattern):
    text = make_table(TIMES.strftime(pattern))
    encode, expected = fit_encoding(text), fit_encoding(make_table(TIMES)).training_features
    assert_array_equal(encode.training_features, expected)
    ambiguous = TIMES.day <= 12
    assert_array_equal(encode(text[ambiguous]), expected[ambiguous])
    assert_array_equal(encode(make_table(TIMES)), expected)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize(("step", "periods"), [("MS", 40), ("D", 11)])
def test_day_first_is_inferred_without_a_day_above_twelve(fit_encoding, pattern, step, periods):
    times = pd.date_range("2020-03", periods=periods, freq=step)
    assert_array_equal(
        fit_encoding(make_table(times.strftime(pattern))).training_features,
        fit_encoding(make_table(times)).training_features,
    )


def test_ambiguous_date_raises_if_training_did_not_set_day_first(fit_encoding):
    encode = fit_encoding(make_table(TIMES))
    expected = encode(make_table(["1999-02-01", "1999-01-13"]))
    for text in (["01/02/1999", "13/01/1999"], ["02/01/1999", "01/13/1999"], ["01.02.1999"]):
        assert_array_equal(encode(make_table(text)), expected[: len(text)])
    with pytest.raises(ValueError, match="'01/02/1999', which may start with the day or the month"):
        encode(make_table(["01/02/1999"]))


def test_all_datetime_dtypes_give_equal_features(fit_encoding):
    days = pd.date_range("2020", periods=400)
    expected = fit_encoding(make_table(days)).training_features
    for other in (days.date, days.to_period(), pd.Categorical(days), days.as_unit("s"), days.as_unit("ns")):
        assert_array_equal(fit_encoding(make_table(other)).training_features, expected)
    assert_array_equal(fit_encoding(days.to_numpy("datetime64[D]")[:, None]).training_features, expected)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "dateutil/Europe/Berlin", "-03:30"])
def test_aware_times_are_converted_to_the_training_time_zone(fit_encoding, zone):
    local = TIMES.tz_localize("UTC").tz_convert(zone)
    encode = fit_encoding(make_table(local))
    assert_array_equal(
        encode(make_table(local.tz_convert("Asia/Tokyo"))), encode(make_table(local.tz_localize(None)))
    )


def test_missing_date_sets_the_indicator(fit_encoding):
    encode = fit_encoding(make_table([*TIMES, pd.NaT]))
    assert_array_equal(get_feature(encode, "missing", [None, TIMES[0]]), [1, 0])


def test_invalid_date_error_names_the_value(fit_encoding):
    text = list(TIMES.strftime("%d/%m/%Y"))
    for invalid_value in ("unknown", "31/02/2020", "12/25/2020"):
        with pytest.raises(ValueError, match=f"holds dates, but '{invalid_value}'"):
            fit_encoding(make_table([*text, invalid_value]))
        with pytest.raises(ValueError, match=f"'{invalid_value}' is not a date"):
            fit_encoding(make_table(text))(make_table([invalid_value]))
    with pytest.raises(ValueError, match="is not a date"):
        fit_encoding(make_table(text))(make_table([45_000.0]))


def test_versions_are_not_dates(fit_encoding):
    assert fit_encoding(make_table(["1.2.10", "1.3.10", "1.4.11"] * 3)).feature_names == [
        "t=1.2.10",
        "t=1.3.10",
        "t=1.4.11",
    ]


@pytest.mark.parametrize(
    ("text", "expected"), [("2020-02-29 24:00", "2020-03-01"), ("2020 Q3", "2020-07-01")]
)
def test_hour_24_and_quarters_are_parsed(fit_encoding, text, expected):
    encode = fit_encoding(make_table(TIMES))
    assert_array_equal(encode(make_table([text])), encode(make_table([pd.Timestamp(expected)])))
