"""The SPAC Lasso for generalised linear models."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from skpenal._model.base import PenalizedModel
from skpenal._model.inputs import check_number, check_option, encode_ids, row_numbers
from skpenal._model.weights import resolve_weights
from skpenal._solver.arrays import Floats
from skpenal.glm.families import FAMILIES, check_response
from skpenal.glm.precision import inverse_diagonal, nodewise_diagonal
from skpenal.glm.sample import GLMSample


def _is_binomial(estimator: "SPACLassoGLM") -> bool:
    return estimator.family == "binomial"


class SPACLassoGLM(PenalizedModel):
    """Generalised linear model with the semi-standard partial covariance (SPAC) Lasso."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["sample_weight", "cluster", "time", "offset"], True
    )
    __metadata_request__score: ClassVar = dict.fromkeys(["sample_weight", "offset"], True)
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__decision_function: ClassVar = {"offset": True}

    def __init__(
        self,
        family: str = "gaussian",
        *,
        penalty: str = "lasso",
        spac_power: float | str = "auto",
        precision: str | ArrayLike = "auto",
        correlation: str = "independence",
        alpha: float | str = "auto",
        alphas: int | ArrayLike = 100,
        l1_ratio: float = 1.0,
        criterion: str = "ebic",
        cv: Any = 5,
        rule: str = "min",
        penalty_factor: ArrayLike | None = None,
        keep: Any = None,
        refit: bool | str = "auto",
        weight_type: str = "auto",
        standardize: bool = True,
        tol: float = 1e-4,
        max_iter: int = 500,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.penalty = penalty
        self.spac_power = spac_power
        self.precision = precision
        self.correlation = correlation
        self.alpha = alpha
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.criterion = criterion
        self.cv = cv
        self.rule = rule
        self.penalty_factor = penalty_factor
        self.keep = keep
        self.refit = refit
        self.weight_type = weight_type
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if _is_binomial(self):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=False)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = self.family != "gaussian"
        return tags

    def _encode(self, y: ArrayLike, n_rows: int) -> Floats:
        labels = column_or_1d(y, warn=True)
        if not _is_binomial(self):
            return row_numbers("y", labels, n_rows)
        if labels.dtype.kind == "f":
            row_numbers("y", labels, n_rows)
        check_classification_targets(labels)
        codes, self.classes_ = encode_ids("y", labels, n_rows)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(self.classes_)} classes."
            )
        return codes.astype(float)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        cluster: ArrayLike | None = None,
        time: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit the model."""
        check_option("family", self.family, FAMILIES)
        check_option("precision", self.precision, ("auto", "inverse", "nodewise"))
        check_option("penalty", self.penalty, ("lasso",))
        check_option("correlation", self.correlation, ("independence",))
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        X = self._check_training_matrix(X)
        n_rows, family = X.shape[0], FAMILIES[self.family]
        response = self._encode(y, n_rows)
        weights = resolve_weights(sample_weight, self.weight_type, n_rows)
        codes = None if cluster is None else encode_ids("cluster", cluster, n_rows)[0]
        offsets = None if offset is None else row_numbers("offset", offset, n_rows)
        check_response(family, response, weights.values, offsets)
        tuner = self._tuner(GLMSample(X, response, family, weights, codes, offsets))

        design = tuner.whole.design
        tall = weights.sample_size >= 5 * np.count_nonzero(~design.constant)
        if self.precision == "inverse" or (self.precision == "auto" and tall):
            diagonal = inverse_diagonal(design)
        else:
            diagonal = nodewise_diagonal(design, weights.sample_size)
        powers: list[Any] = [0.0, 1.0] if self.spac_power == "auto" else [self.spac_power]
        recipes = [
            [
                self._recipe(
                    self.l1_ratio, l1_weights=diagonal ** (k / 2), settings={"spac_power": k}
                )
            ]
            for k in powers
        ]
        choice = self._search(tuner, recipes)
        self._adopt(tuner, choice)
        self._has_offset = offset is not None
        self.intercept_, self.precision_diagonal_ = self._intercept, diagonal
        self.spac_power_ = choice.best.recipes[0].settings["spac_power"]
        self.spac_ = self.coef_ * design.scale / np.sqrt(diagonal)
        return self

    @available_if(_is_binomial)
    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> Floats:
        """Return the log odds of the second class."""
        return self._linear_predictor(X, offset)

    @available_if(_is_binomial)
    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Floats:
        """Return the probability of each class."""
        return FAMILIES["binomial"].mean(self._linear_predictor(X, offset)[:, None] * [-1, 1])

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Return the expected response, or the more probable class for the binomial family."""
        predictor = self._linear_predictor(X, offset)
        if _is_binomial(self):
            return self.classes_[(predictor > 0).astype(int)]
        return FAMILIES[self.family].mean(predictor)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy for the binomial family, and R squared for the others."""
        metric = accuracy_score if _is_binomial(self) else r2_score
        return float(metric(y, self.predict(X, offset=offset), sample_weight=sample_weight))
