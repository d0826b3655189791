"""One firm: any model with `fit(X, y, sample_weight)` and `predict(X)`."""

from typing import Any

import numpy as np

from compete_env.agents.adapters import sklearn_fitting as fitting
from compete_env.agents.adapters.common import is_library_instance, reseed_model
from compete_env.agents.adapters.fit_warnings import filter_fit_warnings
from compete_env.agents.adapters.sklearn_copying import clone_estimator, copy_estimator
from compete_env.agents.factory import Trained, is_factory, reseed_agent, warn_if_fitted
from compete_env.agents.protocols import clone_agent, describe_seat, get_agent_name, make_agent_error
from compete_env.data import Task
from compete_env.data.arrays import count_rows


class Firm:
    """A copy of a template that occupies one seat and exposes a predictor's interface.

    Args:
        template: A model, a factory of one, or a `Trained` model.
        seat: The firm's seat index.
        task: The task that the model must support.
        rng: The source of the model's random seeds.
        feature_names: The data set's feature names, which a fitted estimator must match.

    Attributes:
        model: The copy of the template.
        is_prefitted: Whether the model is already fitted, and so needs no initial fit.
        is_estimator: Whether it is a scikit-learn estimator, whose predictions change only in `fit`.
    """

    is_adapter = True

    def __init__(
        self, template: Any, seat: int, task: Task, rng: np.random.Generator, feature_names: list[str]
    ) -> None:
        self._seat = seat
        self._n_classes = task.n_classes
        is_trained = isinstance(template, Trained)
        model = template.agent if is_trained else template
        model = model() if is_factory(model) else model
        self.is_estimator = is_library_instance(model, "sklearn.base", "BaseEstimator")
        self._weight_keyword = _validate_firm(seat, model, task)
        self.is_prefitted = is_trained or not task.seed_size or fitting.is_frozen(model)
        if self.is_estimator:
            prefit_setting = "Trained" if is_trained else "seed_size=0"
            self._initialize_estimator(model, prefit_setting, task, rng, feature_names)
        else:
            self.model = clone_agent(model, "a firm must allow copy.deepcopy")
            self._initialize_custom_model(is_trained, task, rng)
        self._label_map: Any = None  # Maps the model's outputs to labels, or None for the identity.
        self._constant_label: int | None = None  # The prediction until a fit succeeds.
        self._has_model = self.is_prefitted
        self._emitted_warnings: set[Any] = set()

    def is_refit_needed(self, y: np.ndarray) -> bool:
        """Return whether to refit on the targets `y`. A single class does not replace an existing model."""
        if not len(y):
            return False
        return not (self._is_single_class(y) and (self._has_model or self._constant_label == y[0]))

    def fit(self, X: Any, y: np.ndarray, weights: np.ndarray, context: str) -> None:
        """Fit the model on `X` and `y` with the sample `weights`.

        If `y` has a single class and the estimator rejects that, the firm predicts that class.

        Raises:
            AgentError: If the model raises any other exception. The message includes `context`.
        """
        try:
            if self.is_estimator:
                self._fit_estimator(X, y, weights)
            else:
                self.model.fit(X, y, **{self._weight_keyword: weights})
        except Exception as error:
            if not (self._is_single_class(y) and self.is_estimator and isinstance(error, ValueError)):
                raise make_agent_error(
                    self._seat, self, f"in fit {context}, on {len(y):,} rows", error
                ) from error
            self._constant_label = int(y[0])
        else:
            self._has_model = True
            self._constant_label = None

    def predict(self, X: Any) -> Any:
        """Return the predicted label or number for each row of `X`."""
        if self._constant_label is not None:
            return np.full(count_rows(X), self._constant_label)
        predictions = fitting.predict_targets(self.model, X)
        return predictions if self._label_map is None else self._label_map[predictions]

    @property
    def predict_proba(self) -> Any:
        """A function from `X` to the probabilities of all classes. It exists only if the model has one."""
        if self._constant_label is not None or not hasattr(self.model, "predict_proba"):
            raise AttributeError(f"{get_agent_name(self)} has no predict_proba")
        return self._predict_all_class_probabilities if self.is_estimator else self.model.predict_proba

    def _is_single_class(self, y: np.ndarray) -> bool:
        return bool(self._n_classes) and not (y != y[0]).any()

    def _predict_all_class_probabilities(self, X: Any) -> np.ndarray:
        """Return the estimator's probabilities for `X`, with 0 for classes absent from its training rows."""
        labels = self.model.classes_ if self._label_map is None else self._label_map
        return fitting.align_probabilities(self.model.predict_proba(X), labels, self._n_classes)

    def _initialize_estimator(
        self, model: Any, prefit_setting: str, task: Task, rng: np.random.Generator, feature_names: list[str]
    ) -> None:
        """Copy and reseed the estimator `model`. `prefit_setting` names what requires it to be fitted."""
        if self.is_prefitted:
            try:
                if type(model).__module__.startswith("sklearn.") and not fitting.is_fitted(model):
                    raise ValueError(f"it is not fitted, but {prefit_setting} requires a fitted model")
                fitting.check_fitted_for(model, task, feature_names)
            except ValueError as error:
                raise ValueError(
                    f"{describe_seat(self._seat, model)} does not support this task: {error}"
                ) from error
        else:
            warn_if_fitted(model)
        self._unfitted_model = clone_estimator(model)
        reseed_model(self._unfitted_model, "random_state", rng)
        self.model = copy_estimator(model if self.is_prefitted else self._unfitted_model)
        if self.is_prefitted:
            reseed_model(self.model, "random_state", rng)
        self._classes = np.asarray(getattr(self.model, "classes_", [])).tolist()

    def _fit_estimator(self, X: Any, y: np.ndarray, weights: np.ndarray) -> None:
        classes = np.flatnonzero(np.bincount(y)).tolist() if self._n_classes else []
        if classes != self._classes and hasattr(self.model, "classes_"):
            # The state that a warm start or XGBoost keeps is invalid for another set of classes.
            self.model = copy_estimator(self._unfitted_model)
        self._classes = classes
        with filter_fit_warnings(self._emitted_warnings):
            self._label_map = fitting.fit_with_label_remapping(
                self.model, X, y, self._n_classes, **{self._weight_keyword: weights}
            )

    def _initialize_custom_model(self, is_trained: bool, task: Task, rng: np.random.Generator) -> None:
        """Reset the model for `task`, or only reseed it from `rng` if `is_trained` or it has no `reset`."""
        if is_trained or not hasattr(self.model, "reset"):
            reseed_agent(self.model, rng)
        else:
            try:
                self.model.reset(task, rng)
            except Exception as error:
                raise make_agent_error(self._seat, self, "in reset", error) from error


def _validate_firm(seat: int, model: Any, task: Task) -> str:
    """Check that `model` can be a firm for `task`, and return the keyword of its sample weights."""
    description = describe_seat(seat, model)
    if not (hasattr(model, "fit") and fitting.is_estimator(model)):
        raise TypeError(
            f"{description} is not a firm: it needs fit(X, y, sample_weight) and predict(X), like a "
            "scikit-learn estimator. Use compete for agents that learn row by row"
        )
    can_generate = task.kind == "generation" and not fitting.has_estimator_tags(model)
    if not can_generate and task.kind not in (kinds := fitting.get_task_kinds(model)):
        raise ValueError(f"{description} does {kinds[0]}, but the task is {task.kind}")
    if not (keyword := fitting.get_sample_weight_keyword(model)):
        raise TypeError(f"{description} cannot be a firm, since its fit takes no sample_weight")
    if fitting.has_warm_start_ensemble(model) and not fitting.is_frozen(model):
        raise ValueError(
            f"{description} would never learn: with warm_start=True, an ensemble's refit keeps its members"
        )
    return keyword
