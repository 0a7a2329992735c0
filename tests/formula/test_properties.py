"""Generated formulas on generated frames."""

import traceback
import warnings

import numpy as np
import pandas as pd
from hypothesis import event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skpenal
from skpenal import CoxAdaptiveElasticNet, FormulaModel, SPACLassoGLM

N_ROWS = 24
NAMES = st.one_of(
    st.sampled_from(["x", "a b", "C", "log", "it's", "年", "x.1", "if", "a:b", "(", 0, 1]),
    st.text(st.characters(codec="utf-8", exclude_characters="`"), max_size=4),
)
COLUMNS = {
    "float": lambda rng: pd.Series(rng.uniform(1, 3, N_ROWS)),
    "signed": lambda rng: pd.Series(rng.normal(size=N_ROWS), dtype="Float32"),
    "int8": lambda rng: pd.Series(rng.integers(100, 103, N_ROWS), dtype="Int8"),
    "bool": lambda rng: pd.Series(rng.random(N_ROWS) < 0.5, dtype="boolean"),
    "text": lambda rng: pd.Series(rng.choice(["u", "v", "w"], N_ROWS), dtype="string"),
    "category": lambda rng: pd.Series(rng.choice(["u", "v"], N_ROWS), dtype="category"),
    "duration": lambda rng: pd.Series(pd.to_timedelta(rng.integers(1, 99, N_ROWS), "h")),
    "date": lambda rng: pd.Series(pd.to_datetime(rng.integers(1, 4, N_ROWS), unit="D")),
    "mixed": lambda rng: pd.Series([[1, 2.5, "n/a", "u"][k] for k in rng.integers(0, 4, N_ROWS)]),
    "constant": lambda rng: pd.Series(np.ones(N_ROWS)),
}
KINDS = st.sampled_from(["float"] * 8 + ["text"] * 2 + list(COLUMNS))
CALLS = ["{}"] * 8 + ["C({})", "log({})", "scale({})", "bs({}, df=3)", "I({} > 2)", "poly({}, 2)"]
SPECIALS = [""] * 4 + [" + cluster({})", " + offset({})", " + weights({})", " + strata({})"]


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    names = draw(st.lists(NAMES, min_size=2, max_size=4, unique_by=str))
    frame = pd.DataFrame({name: COLUMNS[draw(KINDS)](rng) for name in names})
    for name in names:
        frame[name] = frame[name].mask(rng.random(N_ROWS) < draw(st.sampled_from([0, 0.1])))
    frame["outcome"], frame["event"] = rng.exponential(size=N_ROWS), rng.random(N_ROWS) < 0.8
    frame.index = rng.integers(0, 5, N_ROWS)

    column = st.sampled_from([f"`{name}`" for name in names])
    factor = st.builds(str.format, st.sampled_from(CALLS), column)
    terms = st.recursive(
        st.one_of(factor, factor, factor, st.sampled_from([".", "columns('*')"])),
        lambda inner: st.one_of(
            st.builds("({} {} {})".format, inner, st.sampled_from("+++*:-/"), inner),
            st.builds("keep({})".format, inner),
        ),
        max_leaves=4,
    )
    left = draw(st.sampled_from(["outcome", "Surv(outcome, event)"]))
    special = draw(st.sampled_from(SPECIALS)).format(draw(column))
    return f"{left} ~ {draw(terms)}{special}", frame


def attempt(formula, frame):
    """Return the fitted model, or None after an error that skpenal itself raised."""
    estimator = CoxAdaptiveElasticNet if formula.startswith("Surv") else SPACLassoGLM
    before = frame.copy(deep=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return FormulaModel(formula, estimator(alpha=0.1)).fit(frame)
    except ValueError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if not (last.filename.startswith(skpenal.__path__[0]) and last.line.startswith("raise")):
            raise
        if "_quoted_" in str(error) or "_column_" in str(error):
            raise
        return None
    finally:
        pd.testing.assert_frame_equal(frame, before)


@settings(max_examples=60)
@given(cases())
def test_a_fit_that_replays_or_a_clear_error(case):
    formula, frame = case
    model = attempt(formula, frame)
    event("error" if model is None else "fit")
    if model is not None:
        used = frame.iloc[model.rows_]
        predictions = model.predict(used)
        assert np.isfinite(predictions).all()
        assert_allclose(
            model.predict(used.iloc[::-3, ::-1]), predictions[::-3], rtol=1e-7, atol=1e-7
        )
        assert_allclose(attempt(formula, used).design(used).X, model.design(used).X)


PIECES = [*"~|+-*:/()[]{}.,`'^01 ", "a", "b", "g", "keep(", "cluster(", "C(", "columns(", "%in%"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_any_text_is_a_formula_or_a_clear_error(text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=["y", "a", "b"])
    model = attempt(f"y ~ a {text}", frame.assign(g=["u", "v"] * (N_ROWS // 2)))
    assert model is None or "y" not in model.terms_
