import numpy as np
import pandas as pd
import pytest

from skpenal import FormulaModel, SPACLassoGLM


@pytest.fixture(scope="session")
def frame():
    """Rows in which a, b and c matter, in that order per standard deviation; b is in thousands."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("abcdef"))
    signal = 1.5 * df.a - df.b + 0.6 * df.c
    noise = rng.normal(size=200)
    noise -= df @ np.linalg.lstsq(df, noise)[0]  # so that no other column matters by chance
    return df.assign(
        b=1000 * df.b,
        y=signal + noise,
        time=rng.exponential(np.exp(-signal)),
        dead=rng.random(200) < 0.8,
        site=rng.choice(["north", "south"], 200),
    )


@pytest.fixture(scope="session")
def X(frame):
    return frame[list("abcdef")]


@pytest.fixture(scope="session")
def glm(X, frame):
    return SPACLassoGLM(spac_power=0).fit(X, frame.y)


@pytest.fixture(scope="session")
def cox(frame):
    model = FormulaModel("Surv(time, dead) ~ a + b + c + d + strata(site)")
    return model.set_params(estimator__cv=3, estimator__alphas=20).fit(frame)


@pytest.fixture(scope="session")
def rows():
    """A function that returns the names beside a display's rows, from the top."""
    return lambda display: [label.get_text() for label in display.ax_.get_yticklabels()]
