"""Inspection of scikit-learn estimators, and fitting to samples that may lack some classes."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from compete_env.agents.adapters.common import (
    get_imported_classes,
    is_library_instance,
    iterate_all_components,
    iterate_components,
)
from compete_env.agents.adapters.sklearn_copying import copy_estimator
from compete_env.agents.adapters.skorch_networks import is_network
from compete_env.agents.adapters.torch_modules import has_running_statistics
from compete_env.data import Task

_TASK_KINDS_BY_ESTIMATOR_TYPE = {
    "classifier": ("classification",),
    "regressor": ("regression",),
    None: ("classification", "regression"),
}
_ENSEMBLE_CLASSES = ("BaseEnsemble", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_SEARCH_CLASSES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_LABEL_DEPENDENT_PARAMETERS = ("class_weight", "priors", "class_prior", "constant")
# The stopping criteria of scikit-learn's neural networks: max_iter, n_iter_no_change and tol.
_MAX_EPOCHS = 200
_MAX_EPOCHS_WITHOUT_IMPROVEMENT = 10
_LOSS_TOLERANCE = 1e-4


def is_estimator(model: Any) -> bool:
    """Return whether `model` has `predict`, and `fit` or `partial_fit`."""
    # An instance of a stacking estimator has `predict` only after it is fitted.
    has_predict = hasattr(model, "predict") or hasattr(type(model), "predict")
    return has_predict and (hasattr(model, "fit") or hasattr(model, "partial_fit"))


def has_estimator_tags(model: Any) -> bool:
    """Return whether `model` implements scikit-learn's tags. Deriving from a mixin is not enough."""
    is_catboost = is_library_instance(model, "catboost", "CatBoost")
    return is_catboost or is_library_instance(model, "sklearn.base", "BaseEstimator")


def get_task_kinds(model: Any) -> tuple[str, ...]:
    """Return the task kinds that the estimator `model` supports, which are both if it declares none.

    Raises:
        TypeError: If `model` is neither a classifier nor a regressor, or lacks its inner estimator.
    """
    if not has_estimator_tags(model):
        return _TASK_KINDS_BY_ESTIMATOR_TYPE[None]
    class_name = type(model).__name__
    try:
        estimator_type = model.__sklearn_tags__().estimator_type
    except AttributeError as error:
        raise TypeError(f"{class_name} is incomplete: pass it the estimator that it wraps") from error
    if estimator_type not in _TASK_KINDS_BY_ESTIMATOR_TYPE:
        raise TypeError(
            f"{class_name} is a {estimator_type}, but an agent must be a classifier or a regressor"
        )
    return _TASK_KINDS_BY_ESTIMATOR_TYPE[estimator_type]


def is_frozen(model: Any) -> bool:
    """Return whether `model` is a `FrozenEstimator`, or a pipeline in which every step is one.

    `FrozenEstimator` disables `fit` but forwards `partial_fit`, so callers must not call that.
    """
    if is_library_instance(model, "sklearn.pipeline", "Pipeline"):
        return all(is_frozen(step) for _, step in model.steps)
    return is_library_instance(model, "sklearn.frozen", "FrozenEstimator")


def is_fitted(model: Any) -> bool:
    """Return whether `model` has been fitted, according to scikit-learn's conventions."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if is_library_instance(model, "catboost", "CatBoost"):
        return model.is_fitted()
    if not is_library_instance(model, "sklearn.base", "BaseEstimator"):
        return any(name.endswith("_") and not name.startswith("_") for name in getattr(model, "__dict__", ()))
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return model.__sklearn_tags__().requires_fit


def check_fitted_for(model: Any, task: Task, feature_names: list[str]) -> None:
    """Check that the attributes of a fitted estimator are compatible with a task.

    Args:
        model: The fitted estimator.
        task: The market's task.
        feature_names: The data set's column names, or an empty list if they are unknown.

    Raises:
        ValueError: If `model` was fitted to another feature count, column order or set of labels.
    """
    # A copy of a CatBoost model reports 0 features.
    is_table = task.input_shape is None or len(task.input_shape) == 1
    if is_table and getattr(model, "n_features_in_", 0) not in (0, task.n_features):
        raise ValueError(
            f"the estimator was fitted to {model.n_features_in_} features, but there are {task.n_features}"
        )
    fitted_names = list(getattr(model, "feature_names_in_", ()))
    if sorted(fitted_names) == sorted(feature_names) and fitted_names != feature_names:
        raise ValueError(
            f"the estimator was fitted to the columns in another order: expected {feature_names}, "
            f"got {fitted_names}"
        )
    labels = getattr(model, "classes_", None)
    if labels is not None and not set(np.asarray(labels).tolist()) <= set(range(task.n_classes)):
        raise ValueError(
            f"the estimator was fitted to the labels {labels}, but the task has n_classes={task.n_classes}: "
            "fit it to the data set's y, which counts from 0"
        )


def has_warm_start_ensemble(model: Any) -> bool:
    """Return whether `model` contains an ensemble with `warm_start=True`, whose `fit` keeps its members."""
    return any(
        is_library_instance(component, "sklearn.ensemble", *_ENSEMBLE_CLASSES)
        and vars(component).get("warm_start")
        for component in iterate_components(model)
    )


def can_fit_single_rows(model: Any) -> bool:
    """Return whether `model` has a `partial_fit` that works on batches of one row."""
    if not hasattr(model, "partial_fit") or is_frozen(model):
        return False
    if is_network(model):
        # One row cannot be split into training and validation sets, and has no variance to normalize by.
        return not model.train_split and not any(map(has_running_statistics, iterate_components(model)))
    requires_all_rows = (
        getattr(model, "early_stopping", False) or getattr(model, "class_weight", None) == "balanced"
    )
    # GaussianNB smooths with the variance of the last batch, which is 0 for one row.
    return not (requires_all_rows or is_library_instance(model, "sklearn.naive_bayes", "GaussianNB"))


def fit_clone(
    unfitted_model: Any, X: Any, y: np.ndarray, n_classes: int, uses_partial_fit: bool
) -> tuple[Any, np.ndarray | None]:
    """Fit a copy of an estimator.

    Args:
        unfitted_model: The estimator. It is not modified.
        X: The inputs.
        y: The target of each row.
        n_classes: The task's number of classes, or 0 for regression.
        uses_partial_fit: Whether calls of `partial_fit` will follow. The copy must then be told about the
            classes that `y` lacks.

    Returns:
        The fitted copy, and the label of each class index if the labels were renumbered, or else None.
    """
    model = copy_estimator(unfitted_model)
    has_all_classes = not n_classes or len(np.unique(y)) >= n_classes
    if uses_partial_fit and not (has_all_classes and hasattr(model, "fit")):
        _fit_with_partial_fit(model, X, y, n_classes)
        return model, None
    return model, fit_with_label_remapping(model, X, y, n_classes)


def fit_with_label_remapping(
    model: Any, X: Any, y: np.ndarray, n_classes: int, **weights: np.ndarray
) -> np.ndarray | None:
    """Fit an estimator in place, and renumber the labels if it requires consecutive ones, as XGBoost does.

    Args:
        model: The estimator.
        X: The inputs.
        y: The target of each row.
        n_classes: The task's number of classes, or 0 for regression.
        **weights: The sample weights, under the keyword that `model.fit` expects.

    Returns:
        The label of each class index if the labels were renumbered, and otherwise None.
    """
    try:
        with _omit_absent_class_weights(model, y, n_classes):
            model.fit(X, y, **weights)
    except ValueError:
        if not n_classes:
            raise
        labels = np.unique(y)
        is_consecutive = labels[-1] < len(labels)
        if is_consecutive or len(labels) == 1 or _has_label_dependent_parameters(model):
            raise
        model.fit(X, np.searchsorted(labels, y), **weights)
        return labels
    return None


def predict_targets(model: Any, X: Any) -> Any:
    """Return the predictions of the fitted estimator `model` for `X`.

    An `XGBClassifier` with `objective="multi:softprob"` that has seen two classes treats its outputs as
    independent labels, and returns an indicator matrix. Its more probable class is returned instead.
    """
    predictions = model.predict(X)
    if getattr(predictions, "ndim", 1) == 2 and predictions.shape[1] > 1:
        classes = get_imported_classes("xgboost", "XGBClassifier")
        if any(isinstance(component, classes) for component in iterate_all_components(model)):
            return model.predict_proba(X)[:, :2].argmax(axis=1)
    return predictions


def align_probabilities(outputs: np.ndarray, labels: Any, n_classes: int) -> np.ndarray:
    """Convert the result of an estimator's `predict_proba` to one column for each class of the task.

    Args:
        outputs: The estimator's probabilities, of shape (rows, columns).
        labels: The label of each leading column. Further columns are dropped, and the rest renormalized:
            a boosting model with `num_class` returns them while it has not seen every class.
        n_classes: The task's number of classes.

    Returns:
        Probabilities of shape (rows, n_classes), which are 0 for each class that is not in `labels`.

    Raises:
        ValueError: If `outputs` has fewer columns than there are `labels`.
    """
    columns = np.asarray(labels, np.intp)
    probabilities = np.zeros((len(outputs), n_classes))
    if len(columns) == 1:
        probabilities[:, columns] = 1
        return probabilities
    if outputs.ndim != 2 or outputs.shape[1] < len(columns):
        raise ValueError(f"predict_proba must return {len(columns)} class columns, got shape {outputs.shape}")
    probabilities[:, columns] = outputs[:, : len(columns)]
    if outputs.shape[1] > len(columns):
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def enable_partial_fit(model: Any) -> None:
    """Undo the settings in `model` under which `partial_fit` fails, none of which affects its predictions.

    Linear models require dense coefficients. With `warm_start=True`, `MLPClassifier` requires every class in
    every batch, and `partial_fit` continues from the current weights without it too.
    """
    for component in iterate_components(model):
        if hasattr(type(component), "densify") and hasattr(component, "coef_"):
            component.densify()
        elif is_library_instance(component, "sklearn.neural_network", "MLPClassifier"):
            component.warm_start = False


def get_sample_weight_keyword(model: Any) -> str | None:
    """Return the keyword under which `model.fit` accepts sample weights, or None if it accepts none.

    A pipeline's keyword routes the weights to its final step.
    """
    if is_library_instance(model, "sklearn.pipeline", "Pipeline"):
        step_name, final_step = model.steps[-1]
        step_keyword = get_sample_weight_keyword(final_step)
        return f"{step_name}__{step_keyword}" if step_keyword else None
    if is_library_instance(model, "sklearn.model_selection", *_SEARCH_CLASSES):
        return get_sample_weight_keyword(model.estimator)
    parameters = inspect.signature(model.fit).parameters
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sample_weight" in parameters or has_var_keyword:
        return "sample_weight"
    is_custom = not is_library_instance(model, "sklearn.base", "BaseEstimator")
    return list(parameters)[2] if is_custom and len(parameters) > 2 else None


def _fit_with_partial_fit(model: Any, X: Any, y: np.ndarray, n_classes: int) -> None:
    """Call `model.partial_fit` on `X` and `y` until the loss stops improving, or once without `max_iter`."""
    keywords = {"classes": np.arange(n_classes)} if n_classes else {}
    model.partial_fit(X, y, **keywords)
    max_iter = max(
        getattr(component, "__dict__", {}).get("max_iter") or 1 for component in iterate_components(model)
    )
    best_loss = np.inf
    epochs_without_improvement = 0
    for _ in range(min(max_iter, _MAX_EPOCHS) - 1):
        errors = model.predict(X) != y if n_classes else (model.predict(X) - y) ** 2
        loss: Any = getattr(model, "loss_", np.mean(errors))
        has_improved = loss < best_loss - _LOSS_TOLERANCE
        epochs_without_improvement = 0 if has_improved else epochs_without_improvement + 1
        best_loss = min(best_loss, loss)
        if loss == 0 or epochs_without_improvement == _MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            return
        model.partial_fit(X, y)


@contextmanager
def _omit_absent_class_weights(model: Any, y: np.ndarray, n_classes: int) -> Iterator[None]:
    """Remove temporarily from LightGBM's `class_weight` the classes that `y` lacks, which it would reject."""
    classes: tuple[type[Any], ...] = get_imported_classes("lightgbm", "LGBMClassifier")
    originals = [
        (component, component.class_weight)
        for component in (iterate_components(model) if classes else ())
        if isinstance(component, classes) and isinstance(component.class_weight, dict)
    ]
    for classifier, weights in originals:
        absent_labels = set(range(n_classes)).difference(y.tolist())
        classifier.class_weight = {label: weights[label] for label in weights.keys() - absent_labels}
    try:
        yield
    finally:
        for classifier, weights in originals:
            classifier.class_weight = weights


def _has_label_dependent_parameters(model: Any) -> bool:
    """Return whether renumbering the labels would invalidate a parameter or frozen component of `model`."""
    for component in iterate_components(model):
        attributes = getattr(component, "__dict__", {})
        values = [attributes.get(name) for name in _LABEL_DEPENDENT_PARAMETERS]
        if is_frozen(component) or not all(isinstance(value, str | None) for value in values):
            return True
    return False
