"""
Selecting predictors of wages in a panel
========================================

545 young men reported their wages in each year from 1980 to 1987. The data come from the National
Longitudinal Survey of Youth, by way of Vella and Verbeek (1998) and the ``linearmodels`` package.
To see what treating 4,360 rows as independent costs, we add 100 columns of noise that, like
schooling, are fixed for each man.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from linearmodels.datasets import wage_panel

from skpenal import SPACLassoGLM

panel = wage_panel.load()
real = panel[["educ", "exper", "expersq", "union", "married", "black", "hisp", "hours"]]
man = pd.factorize(panel["nr"])[0]
noise = np.random.default_rng(0).standard_normal((man.max() + 1, 100))[man]
X = real.join(pd.DataFrame(noise, index=panel.index).add_prefix("noise_"))

models = {
    "rows as independent": SPACLassoGLM().fit(X, panel["lwage"]),
    "with cluster": SPACLassoGLM().fit(X, panel["lwage"], cluster=panel["nr"]),
    "with cluster, AR(1)": SPACLassoGLM(correlation="ar1").fit(
        X, panel["lwage"], cluster=panel["nr"], time=panel["year"]
    ),
}
selected = pd.DataFrame({name: model.get_support() for name, model in models.items()}, X.columns)
for name, mask in selected.items():
    print(f"{name}: {', '.join(real.columns[mask[real.columns]])}")

counts = selected.groupby(np.where(X.columns.isin(real), "real", "noise")).sum().T
figure, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
counts[["real", "noise"]].plot.barh(ax=ax, stacked=True, xlabel="predictors selected")
ax.invert_yaxis()

# %%
# Standard errors are valid for a model that was fixed in advance. With ``alpha=0`` the estimator is
# an ordinary GEE, and they allow for the clusters.
gee = SPACLassoGLM(alpha=0, correlation="ar1")
gee.fit(real, panel["lwage"], cluster=panel["nr"], time=panel["year"])
print(f"Correlation between consecutive years: {gee.correlation_:.2f}")
print(gee.summary()[["coef", "std_err", "p_value"]].round(4))
plt.show()
