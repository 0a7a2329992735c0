"""
Cox: a gene signature for breast cancer
=======================================

Which of 76 genes predict distant metastasis, beyond age and tumour size? The data are GSE7390
(Desmedt et al. 2007), as shipped with scikit-survival: 198 node-negative patients. One fit gives a
signature, and stability selection shows how little of it another sample would confirm.
"""

import matplotlib.pyplot as plt
from sklearn.model_selection import cross_val_score
from sksurv.datasets import load_breast_cancer

from skpenal import CoxAdaptiveElasticNet, FormulaModel, StabilitySelection
from skpenal.plot import SurvivalDisplay

X, y = load_breast_cancer()
patients = X.assign(years=y["t.tdm"] / 365.25, metastasis=y["e.tdm"])
formula = 'Surv(years, metastasis) ~ columns("X*") + keep(age + size)'

model = FormulaModel(formula).fit(patients)
table = model.summary()
print(table[table["selected"]].round(3))

# %%
# Concordance on the training rows is optimistic, so tune inside outer folds.

scores = cross_val_score(model, patients, cv=model.split(patients, 3))
print(f"Concordance: {model.score(patients):.2f} in training, {scores.mean():.2f} held out")

# %%
# How often does a Lasso that picks about ten genes pick each one again, on half of the patients?

lasso = CoxAdaptiveElasticNet(gamma=0, l1_ratio=1, alpha=0.07)
stability = FormulaModel(formula, StabilitySelection(lasso)).fit(patients)
print(stability.summary().query("candidate").head())

# %%
# Survival curves, averaged over groups of patients of like risk:

SurvivalDisplay.from_estimator(model, patients).ax_.set_xlabel("Years")
plt.show()
