"""
Why the plain mean misranks proposals
=====================================

Each of 100 simulated proposals is read by 4 of 20 reviewers. Some reviewers are generous, and
some criteria are much noisier than others. The mean mark then depends on who read the proposal.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import rankdata, spearmanr

from skpenal import ConvexEMEvaluator
from skpenal.datasets import make_review_panel

panel = make_review_panel(n_objects=100, n_raters=20, noise=[0.5, 0.7, 1.0, 1.5, 2.0])
evaluator = ConvexEMEvaluator().fit(panel.X, panel.y, rater=panel.rater)
print(evaluator.summary().round(2))

# %%
# The weights fall as the noise rises. Colour shows each proposal's luck, the mean leniency of
# its reviewers: under the plain mean, lucky proposals lie above the diagonal.
luck = np.bincount(panel.y, panel.leniency[panel.rater]) / np.bincount(panel.y)
truth = rankdata(-panel.scores)
rankings = {
    "Plain mean": rankdata(-panel.X.mean(axis=1).groupby(panel.y).mean()),
    "ConvexEMEvaluator": evaluator.ranks_,
}

figure, axes = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
for ax, (name, ranks) in zip(axes, rankings.items(), strict=True):
    ax.axline((1, 1), slope=1, color="lightgray", zorder=0)
    points = ax.scatter(truth, ranks, c=luck, cmap="coolwarm", vmin=-1, vmax=1, edgecolor="gray")
    ax.set(xlim=(103, -2), ylim=(103, -2), xlabel="True rank")
    ax.set_title(f"{name}: Spearman {spearmanr(truth, ranks).statistic:.2f}")
axes[0].set_ylabel("Estimated rank")
figure.colorbar(points, ax=axes, label="Mean leniency of the reviewers", extend="both")
plt.show()
