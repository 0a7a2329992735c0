"""
Cox: copies stay together, noise stays out
==========================================

The simulation of Wei, Li and Dai (2017) compares four penalties. Among ten predictors, x3 copies
x2, x7 copies x6, x4 is a combination of x1 to x3 with no effect of its own, and x8 to x10 are
noise. The L2 term makes copies share their effect, and adaptive weights drop the noise.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skpenal import CoxAdaptiveElasticNet
from skpenal.datasets import make_grouped_survival

N_SAMPLES, REPLICATIONS = 1000, 4
ridge = 2 / (3 * N_SAMPLES)  # the paper's 1/3, on the summed likelihood
methods = {
    "Lasso": {"gamma": 0},
    "Adaptive Lasso": {"gamma": 3},
    "Elastic net": {"gamma": 0, "ridge": ridge},
    "Adaptive elastic net": {"gamma": 3, "ridge": ridge},
}

coefs = {name: [] for name in methods}
for seed in range(REPLICATIONS):
    X, y, truth = make_grouped_survival(N_SAMPLES, random_state=seed)
    for name, options in methods.items():
        coefs[name].append(CoxAdaptiveElasticNet(l1_ratio=1, cv=5, **options).fit(X, y).coef_)

# %%
# How often each method selects x4 or noise, and how far apart it puts the copies:

fits = {name: np.array(values) for name, values in coefs.items()}
claims = {
    name: {
        "x4 selected": np.mean(fit[:, 3] != 0),
        "x8 to x10 selected": np.mean(fit[:, 7:] != 0),
        "largest gap between copies": np.abs(fit[:, [1, 5]] - fit[:, [2, 6]]).max(),
    }
    for name, fit in fits.items()
}
print(pd.DataFrame(claims).T.round(6).to_string())

# %%
# Without an L2 term the split between copies is arbitrary.

means = pd.DataFrame({name: fit.mean(axis=0) for name, fit in fits.items()})
means.index = [f"x{j}" for j in range(1, 11)]
ax = means.plot.bar(rot=0, width=0.8, ylabel="Mean coefficient", figsize=(8, 4))
ax.hlines(truth, np.arange(10) - 0.45, np.arange(10) + 0.45, color="black", label="Truth")
ax.legend()
plt.tight_layout()
plt.show()
