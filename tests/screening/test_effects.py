import numpy as np
import pandas as pd
import pytest
from linearmodels.datasets import card, meps, mroz
from linearmodels.iv import IV2SLS
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skpenal import IVPartialLinearScreener as Screener
from skpenal.datasets import make_endogenous

REAL = {
    "mroz": (mroz, "lwage", ["exper", "expersq"], ["educ"], ["motheduc", "fatheduc"], None),
    "meps": (
        meps,
        "ldrugexp",
        ["totchr", "female", "age"],
        ["hi_empunion", "linc"],
        ["ssiratio", "lowincome", "multlc", "firmsz"],
        None,
    ),
    "clustered": (card, "lwage", ["black", "south"], ["educ"], ["nearc4", "nearc2"], "exper"),
    "no instruments": (mroz, "lwage", ["exper", "educ"], [], [], None),
}


@pytest.mark.filterwarnings("ignore:The instruments are weak")
@pytest.mark.parametrize("case", REAL)
@pytest.mark.parametrize("by_keeping", [False, True])
def test_equals_linearmodels_on_real_data(case, by_keeping):
    source, response, exogenous, endogenous, instruments, cluster = REAL[case]
    columns = exogenous + endogenous + instruments
    df = source.load().dropna(subset=[response, *columns]).assign(const=1.0)
    groups = df[cluster] if cluster else None
    options = {"cov_type": "clustered", "clusters": groups} if cluster else {}
    oracle = IV2SLS(
        df[response],
        df[["const", *exogenous]],
        *(df[names] if names else None for names in (endogenous, instruments)),
    ).fit(**options)

    rule = {"keep": exogenous + endogenous} if by_keeping else {"n_features_to_select": "all"}
    screener = Screener(instruments or None, exogenous=exogenous, **rule)
    table = screener.fit(df[columns], df[response], cluster=groups).summary()
    assert sorted(table.index) == sorted(exogenous + endogenous)
    np.testing.assert_allclose(table["coef"], oracle.params[table.index], rtol=1e-7)
    np.testing.assert_allclose(table["std_err"], oracle.std_errors[table.index], rtol=1e-7)
    assert screener.intercept_ == pytest.approx(oracle.params["const"])
    if not cluster:
        np.testing.assert_allclose(table["p_value"], oracle.pvalues[table.index], atol=1e-7)
        np.testing.assert_allclose(table[["lower", "upper"]], oracle.conf_int().loc[table.index])
    if endogenous:
        # linearmodels reports the robust Wald statistic, which is F times its degrees of freedom.
        wald = oracle.first_stage.diagnostics.loc[endogenous, "f.stat"].astype(float)
        np.testing.assert_allclose(table.loc[endogenous, "first_stage_f"] * len(instruments), wald)
        assert screener.first_stage_instruments_.tolist() == instruments


def test_conditional_f_finds_columns_that_move_together():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((500, 3))
    X = Z[:, :1] + rng.standard_normal((500, 2))
    with pytest.warns(UserWarning, match="instruments are weak for 0, 1"):
        screener = Screener(n_features_to_select="all").fit(X, X.sum(axis=1) + Z[::-1, 1], Z=Z)
    assert screener.first_stage_f_.min() > 100

    ones = np.ones((500, 1))
    rest = IV2SLS(X[:, 0], ones, X[:, 1], Z).fit().resids.to_numpy()
    wald = IV2SLS(rest, np.hstack([ones, Z]), None, None).fit().f_statistic.stat
    assert screener.conditional_f_[0] == pytest.approx(wald / 2)


@pytest.mark.parametrize(("p", "q"), [(10, 15), (200, 100), (100, 1500)])
def test_effects_are_recovered_only_through_the_instruments(p, q):
    data = make_endogenous(1200, p, q, random_state=1)
    table = np.column_stack([data.X, data.Z, data.u])
    errors = {}
    for output in ["selected", "instrumented"]:
        screener = Screener(slice(p, p + q), p + q, keep=[5], output=output)
        model = make_pipeline(screener, LinearRegression()).fit(table, data.y)
        coef = np.zeros(p)
        coef[screener.get_support(indices=True)] = model[-1].coef_
        errors[output] = coef - data.coef
    np.testing.assert_allclose(screener.coef_[:p], data.coef, atol=0.2)
    np.testing.assert_allclose(errors["instrumented"], 0, atol=0.2)
    assert errors["selected"][5:][data.confounded[5:]].sum() > 0.5


@pytest.mark.filterwarnings("ignore:The instruments are weak")
def test_many_instruments_do_not_bring_the_confounding_back():
    estimates = []
    for seed in range(8):
        data = make_endogenous(200, 7, 200, random_state=seed)
        screener = Screener(n_features_to_select="all").fit(data.X, data.y, Z=data.Z, u=data.u)
        estimates.append([screener.coef_[5], LinearRegression().fit(data.X, data.y).coef_[5]])
    ours, least_squares = np.mean(estimates, axis=0)
    assert abs(ours) < 0.15 < 0.5 < least_squares


def test_instrumented_output_gives_the_coefficients_and_replays(data, frame):
    frame = frame.drop(columns="u").assign(w=frame["z0"] + frame["u"])
    y = data.y + frame["w"]
    screener = Screener(slice(60, 100), keep=["w"], exogenous=["w"], output="instrumented")
    fitted = screener.set_output(transform="pandas").fit_transform(frame, y)
    coef = LinearRegression().fit(fitted, y).coef_
    np.testing.assert_allclose(coef, screener.coef_[screener.chosen_])
    pd.testing.assert_frame_equal(screener.transform(frame.iloc[7:9]), fitted.iloc[7:9])


def test_instrumented_output_beyond_the_model(data, frame):
    screener = Screener(slice(60, 100), "u", output="instrumented", n_features_to_select=12)
    fitted = screener.fit_transform(frame, data.y)
    coef = LinearRegression().fit(fitted, data.y).coef_
    np.testing.assert_allclose(coef, data.coef[screener.get_support(indices=True)], atol=0.45)
    with pytest.warns(UserWarning, match="too few directions"):
        screener.set_params(n_features_to_select=50, method="marginal").fit(frame, data.y)


@pytest.mark.parametrize(
    ("shape", "parameters", "reason"),
    [
        ((300, 50, 2), {}, "too few to tell"),
        ((300, 200, 6), {}, "too few to tell"),
        ((300, 6, 3), {"n_features_to_select": "all"}, "6 endogenous columns but only 3"),
        ((100, 120, 20), {"n_features_to_select": "all"}, "120 columns but only 100 rows"),
    ],
)
def test_too_few_instruments_give_no_numbers(shape, parameters, reason):
    data = make_endogenous(*shape)
    with pytest.warns(UserWarning, match=f"not identified.*{reason}"):
        screener = Screener(**parameters).fit(data.X, data.y, Z=data.Z, u=data.u)
    assert np.isnan(screener.coef_[screener.chosen_]).all()
    assert np.isnan(screener.predict_smooth([0.5])).all()
    assert sorted(screener.ranking_) == list(range(1, shape[1] + 1))


def test_as_many_noise_instruments_as_rows_are_not_least_squares():
    data = make_endogenous(100, 3, 100, n_informative=1, strength=0)
    with pytest.warns(UserWarning, match="not identified"):
        screener = Screener(n_features_to_select="all").fit(data.X, data.y, Z=data.Z)
    assert np.isnan(screener.coef_).all()


def test_columns_with_one_first_stage_are_not_identified():
    Z, noise = np.split(np.random.default_rng(0).standard_normal((100, 4)), 2, axis=1)
    known = np.column_stack([Z, np.ones(100)])
    X = Z[:, :1] + noise - known @ np.linalg.lstsq(known, noise)[0]
    with pytest.warns(UserWarning, match="do not move the endogenous columns independently"):
        Screener(n_features_to_select="all").fit(X, X[:, 0] + Z[::-1, 0], Z=Z)


def test_one_instrument_identifies_one_effect():
    data = make_endogenous(500, 1, 1, n_informative=1)
    screener = Screener().fit(data.X, data.y, Z=pd.Series(data.Z[:, 0], name="z"), u=data.u)
    assert screener.coef_ == pytest.approx(data.coef, abs=0.3)
    assert screener.selected_instruments_.tolist() == ["z"]


def test_redundant_columns_get_no_coefficient():
    data = make_endogenous(300, 2, 12, n_informative=2)
    X = np.column_stack([data.X, np.ones(300), data.X.sum(axis=1)])
    expected = Screener(n_features_to_select="all").fit(data.X, data.y, Z=data.Z).coef_
    screener = Screener(n_features_to_select="all").fit(X, data.y, Z=data.Z)
    np.testing.assert_allclose(screener.coef_, [*expected, 0, 0])


def test_too_few_clusters_give_no_first_stage_f():
    data = make_endogenous(300, 1, 4, n_informative=1)
    with pytest.warns(UserWarning, match="may be weak for 0: 3 clusters are too few"):
        screener = Screener(keep=[0]).fit(data.X, data.y, Z=data.Z, cluster=np.arange(300) % 3)
    assert np.isnan(screener.first_stage_f_[0])


def test_summary_has_no_tests_after_selection(reference):
    table = reference.summary()
    assert table["rank"].tolist() == list(range(1, 53))
    assert not {"std_err", "p_value"} & set(table.columns)
    assert table["conditional_f"].notna().sum() == reference.chosen_.sum()


@pytest.mark.parametrize("n_spare", [0, 40])
def test_an_exogenous_column_that_is_left_out_is_a_control_and_no_instrument(n_spare):
    rng = np.random.default_rng(0)
    z, w, hidden, noise = rng.standard_normal((4, 400))
    x = z + 3 * w + hidden
    y = x + 0.5 * w + hidden + noise
    table = np.column_stack([z, x, w, rng.random((400, n_spare))])
    screener = Screener(0, exogenous=slice(2, None), keep=1, threshold=1e9, output="instrumented")
    fitted = screener.fit_transform(table, y)
    expected = IV2SLS(y, np.column_stack([np.ones(400), w]), x, z).fit().params.iloc[-1]
    assert screener.get_support(indices=True).tolist() == [1]
    assert screener.coef_[1] == pytest.approx(expected)
    assert LinearRegression().fit(fitted, y).coef_[0] == pytest.approx(expected)

    with pytest.warns(UserWarning, match="only 0 usable instruments"):
        Screener(exogenous=[1], keep=[0], threshold=1e9).fit(table[:, 1:3], y)


def test_screening_the_controls_of_an_identified_model():
    exogenous = ["totchr", "female", "blhisp", "linc", "marry", "msa", "fph", "priolist", "educyr"]
    instruments = ["ssiratio", "multlc"]
    df = meps.load()[["ldrugexp", "hi_empunion", *exogenous, *instruments]].dropna()
    y = df.pop("ldrugexp")
    screener = Screener(instruments, exogenous=exogenous, keep="hi_empunion").fit(df, y)
    oracle = IV2SLS(y, df[exogenous].assign(const=1), df["hi_empunion"], df[instruments]).fit()
    assert not screener.chosen_[:10].all()
    assert screener.coef_[0] == pytest.approx(oracle.params["hi_empunion"])


def test_measurement_error_does_not_shrink_the_effects():
    data = make_endogenous(1000, 30, 60, measurement_error=True)
    ours = Screener().fit(data.X, data.y, Z=data.Z, u=data.u).coef_[:5]
    plain = Screener().fit(data.X, data.y, u=data.u).coef_[:5]
    assert np.mean(ours / data.coef[:5]) == pytest.approx(1, abs=0.1)
    assert np.mean(plain / data.coef[:5]) < 0.85
