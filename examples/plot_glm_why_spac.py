"""
Why the Lasso picks stand-ins, and SPAC does not
================================================

Ten of 150 predictors drive the response. The other 140 correlate 0.5 with each of the ten and 0.8
with each other, so any one of them is a good summary of all ten. The Lasso takes the summaries.
SPAC penalises a predictor more the better the others reproduce it, and finds the ten.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

from skpenal import SPACLassoGLM
from skpenal.datasets import make_correlated_glm

data = make_correlated_glm(100, 150, correlation=(0.3, 0.5, 0.8), random_state=1)
true = data.coef != 0
models = {
    "Lasso": SPACLassoGLM(spac_power=0).fit(data.X, data.y),
    "SPAC (the default chose it)": SPACLassoGLM().fit(data.X, data.y),
}
for name, model in models.items():
    selected = model.get_support()
    print(f"{name}: {selected[true].sum()} of 10 found, {selected[~true].sum()} false")

# %%
# No alpha saves the Lasso: irrelevant predictors enter its path first and stay.
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    path = model.path_
    wrong = ax.semilogx(path.alphas, path.coefs[:, ~true], color="tab:orange", linewidth=0.8)
    right = ax.semilogx(path.alphas, path.coefs[:, true], color="tab:blue")
    chosen = ax.axvline(model.alpha_, color="black", linestyle=":")
    ax.set(title=name, xlabel="alpha", xlim=(path.alphas[0], path.alphas[-1]))
axes[0].set_ylabel("coefficient")
figure.legend(
    [right[0], wrong[0], chosen],
    ["true (0.6)", "irrelevant", "chosen alpha"],
    loc="outside lower center",
    ncols=3,
)

# %%
# The difference lies in the weights, which are learnt from the predictors alone.
weights = np.sqrt(models["SPAC (the default chose it)"].precision_diagonal_)
print(f"Mean L1 weight: true {weights[true].mean():.2f}, irrelevant {weights[~true].mean():.2f}")
plt.show()
