"""Batch-invariant prediction for scikit-learn estimators: a row gets the same result in every batch.

BLAS rounds a row differently in batches of different sizes, and a model fitted to few samples has many
ties that this rounding breaks. Trees, libsvm and scalers process each row independently. Linear models do
not, so this module applies their coefficients itself.
"""

import copy
from typing import Any

import numpy as np

from compete_env._core.jit import kernel
from compete_env.agents.adapters.common import get_imported_classes
from compete_env.data.arrays import is_sparse

# Each table maps a module to the names of its public classes.
type _ClassTable = dict[str, tuple[str, ...]]

_PIPELINES: _ClassTable = {"sklearn.pipeline": ("Pipeline",)}
_LINEAR_MODELS: _ClassTable = {
    "sklearn.linear_model": (
        *("SGDClassifier", "Perceptron", "LogisticRegression", "LogisticRegressionCV"),
        *("RidgeClassifier", "RidgeClassifierCV", "SGDRegressor", "LinearRegression"),
        *("Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV", "HuberRegressor"),
    ),
    "sklearn.svm": ("LinearSVC", "LinearSVR"),
}
_ROWWISE_MODELS: _ClassTable = {
    "sklearn.tree": (
        *("DecisionTreeClassifier", "DecisionTreeRegressor"),
        *("ExtraTreeClassifier", "ExtraTreeRegressor"),
    ),
    "sklearn.ensemble": (
        *("RandomForestClassifier", "RandomForestRegressor"),
        *("ExtraTreesClassifier", "ExtraTreesRegressor"),
        *("GradientBoostingClassifier", "GradientBoostingRegressor"),
        *("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
    ),
    "sklearn.svm": ("SVC", "NuSVC", "SVR", "NuSVR"),
    "sklearn.naive_bayes": ("GaussianNB",),
}
_ROWWISE_TRANSFORMERS: _ClassTable = {
    "sklearn.preprocessing": (
        *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"),
        "PolynomialFeatures",
    ),
    "sklearn.feature_extraction.text": (
        *("CountVectorizer", "HashingVectorizer", "TfidfVectorizer", "TfidfTransformer"),
    ),
}


def is_rowwise(model: Any) -> bool:
    """Return whether `predict_rowwise` supports the estimator or pipeline `model`."""
    *transformers, final_step = _flatten_pipeline(model)
    # Gradient boosting can start from the predictions of an arbitrary estimator.
    has_init_estimator = hasattr(getattr(final_step, "init", None), "predict")
    return (
        (_has_exact_class(final_step, _LINEAR_MODELS) or _has_exact_class(final_step, _ROWWISE_MODELS))
        and all(_has_exact_class(step, _ROWWISE_TRANSFORMERS) for step in transformers)
        and not has_init_estimator
    )


def predict_rowwise(model: Any, X: Any) -> np.ndarray:
    """Compute batch-invariant predictions.

    Args:
        model: A fitted estimator for which `is_rowwise` is true.
        X: A batch of inputs.

    Returns:
        The result of `model.predict(X)`, up to rounding.
    """
    final_step, X = _apply_transformers(model, X)
    if not _has_exact_class(final_step, _LINEAR_MODELS):
        return final_step.predict(X)
    scores = _compute_linear_scores(final_step, X)
    if not hasattr(final_step, "classes_"):
        return scores
    class_indices = scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)
    return final_step.classes_[class_indices]


def predict_proba_rowwise(model: Any, X: Any) -> np.ndarray:
    """Compute batch-invariant class probabilities.

    Args:
        model: A fitted classifier for which `is_rowwise` is true.
        X: A batch of inputs.

    Returns:
        The result of `model.predict_proba(X)`, up to rounding.
    """
    final_step, X = _apply_transformers(model, X)
    if _has_exact_class(final_step, _LINEAR_MODELS):
        scores = _compute_linear_scores(final_step, X)
        # `predict_proba` applies the estimator's link function to the result of `decision_function`.
        final_step = copy.copy(final_step)
        final_step.decision_function = lambda _: scores
    return final_step.predict_proba(X)


def _has_exact_class(model: Any, table: _ClassTable) -> bool:
    """Return whether the class of `model` is in `table`. A subclass is not: it may override `predict`."""
    return any(type(model) in get_imported_classes(module, *names) for module, names in table.items())


def _flatten_pipeline(model: Any) -> list[Any]:
    """Return the steps of the possibly nested pipeline `model`, or `[model]` for any other estimator."""
    if not _has_exact_class(model, _PIPELINES):
        return [model]
    steps = [step for _, step in model.steps if step not in (None, "passthrough")]
    return [inner_step for step in steps for inner_step in _flatten_pipeline(step)]


def _apply_transformers(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the final step of `model`, and `X` transformed by all the previous steps."""
    *transformers, final_step = _flatten_pipeline(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return final_step, X


def _compute_linear_scores(model: Any, X: Any) -> np.ndarray:
    """Return `X @ model.coef_.T + model.intercept_`, as a vector if `model` has one output."""
    coefficients = model.coef_
    if hasattr(coefficients, "toarray"):  # After `sparsify`.
        coefficients = coefficients.toarray()
    weights = np.ascontiguousarray(np.atleast_2d(coefficients), np.float64)
    if weights.shape[1] != X.shape[1]:
        raise TypeError(
            f"coef_ must have one column for each of {X.shape[1]} features, got {weights.shape[1]}"
        )
    if is_sparse(X):  # A CSR product sums each row's entries in order.
        scores = X.tocsr() @ weights.T
    else:
        scores = np.empty((len(X), len(weights)))
        _multiply_matrices(np.ascontiguousarray(X, np.float64), weights, scores)
    scores += model.intercept_
    return scores if len(weights) > 1 else scores[:, 0]


@kernel()
def _multiply_matrices(X: np.ndarray, weights: np.ndarray, products: np.ndarray) -> None:
    """Write `X @ weights.T` to `products`, always summing in feature order."""
    for row in range(len(X)):
        for output in range(len(weights)):
            total = 0.0
            for feature in range(X.shape[1]):
                total += X[row, feature] * weights[output, feature]
            products[row, output] = total
