"""The adapter for River models and other objects with `learn_one` and `predict_one`."""

import copy
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from compete_env.agents.adapters.common import (
    compute_fallback_prediction,
    compute_label_frequencies,
    is_library_instance,
    reseed_model,
)
from compete_env.agents.adapters.input_buffer import InputBuffer
from compete_env.agents.base import PREDICTION_TASKS, BuiltInAgent
from compete_env.agents.protocols import check_task_kind, get_agent_name
from compete_env.data import Task
from compete_env.data.arrays import is_frame, is_sparse

_TASK_KIND_BY_BASE_CLASS = {"Classifier": "classification", "Regressor": "regression"}


def is_river_model(model: Any) -> bool:
    """Return whether `model` has the methods `learn_one` and `predict_one`."""
    return hasattr(model, "learn_one") and hasattr(model, "predict_one")


class RiverAgent(BuiltInAgent):
    """A predictor that wraps a River model, or any object with `learn_one(x, y)` and `predict_one(x)`.

    A market applies this adapter to such a model automatically. Each seat starts from an untrained clone in
    which every `seed` has a value from the seat's random stream.

    The model receives a numeric row as a dict from column index to value, and a row of a raw frame as a dict
    from column name to value. It receives strings, dicts and other objects as they are. If it predicts None,
    the agent returns the majority label or the mean target.

    Args:
        model: The model, which is not modified. A binary classifier is rejected for more than two classes,
            unless it is wrapped in `river.multiclass.OneVsRestClassifier`.

    Raises:
        TypeError: If `model` is a class, or lacks one of the two methods.

    Example:
        >>> import compete_env as ce
        >>> from river import naive_bayes
        >>> result = ce.compete("blobs", [ce.RiverAgent(naive_bayes.GaussianNB())] * 2, rounds=50, seed=0)
        >>> type(result.agents[0].model).__name__
        'GaussianNB'
    """

    is_adapter = True
    _samples: InputBuffer

    def __init__(self, model: Any) -> None:
        if isinstance(model, type) or not is_river_model(model):
            raise TypeError(f"model must be an instance with learn_one and predict_one, got {model!r}")
        self._template = model
        final_step = _get_final_step(model)
        task_kinds = tuple(
            task_kind
            for base_class, task_kind in _TASK_KIND_BY_BASE_CLASS.items()
            if is_library_instance(final_step, "river.base", base_class)
        )
        self._task_kinds = task_kinds or PREDICTION_TASKS
        self._is_binary = task_kinds == ("classification",) and not _is_multiclass(model)
        samples = InputBuffer(n_classes=0 if task_kinds == ("regression",) else None)
        self._reset_state(samples, np.random.default_rng(0))
        self._has_probabilities = _can_predict_probabilities(_get_final_step(self._model))

    @property
    def model(self) -> Any:
        """The wrapped model in its current state of training."""
        return self._model

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all samples, and start from an untrained clone of the model.

        Args:
            task: The market's task.
            rng: The source of the clone's seeds.

        Raises:
            ValueError: If the model does not support the kind of `task`, or its number of classes.
        """
        check_task_kind(self, task, *self._task_kinds)
        if self._is_binary and task.n_classes > 2:
            raise ValueError(
                f"{get_agent_name(self)} supports only two classes, got n_classes={task.n_classes}: "
                "wrap it in river.multiclass.OneVsRestClassifier"
            )
        self._reset_state(InputBuffer.from_task(task), rng)

    def learn(self, X: Any, y: Any) -> None:
        """Call the model's `learn_one` on each new sample, in order.

        Args:
            X: A batch of inputs.
            y: The target of each row.
        """
        samples = self._samples
        start = samples.count
        samples.add(X, y)
        new_rows = slice(start, samples.count)
        targets = samples.cast_targets(samples.y[new_rows]).tolist()
        for features, target in zip(self._iterate_rows(X), targets):
            self._model.learn_one(features, bool(target) if self._is_binary else target)

    def predict(self, X: Any) -> np.ndarray:
        """Call the model's `predict_one` on each row.

        Args:
            X: A batch of inputs.

        Returns:
            The predictions, with the majority label or the mean target in place of None.
        """
        predictions = np.array([self._predict_row(features) for features in self._iterate_rows(X)])
        return predictions.astype(np.int64) if predictions.dtype == bool else predictions

    @property
    def predict_proba(self) -> Callable[[Any], np.ndarray]:
        """The method `predict_proba(X)`, which exists only if the model has `predict_proba_one`.

        It returns an array of shape `(n_rows, n_classes)`.
        """
        if not self._has_probabilities:
            raise AttributeError(f"{get_agent_name(self)} has no predict_proba_one")
        return self._predict_probabilities

    def __repr__(self) -> str:
        return f"RiverAgent({get_agent_name(self)})"

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        if self._has_learned():
            super()._resume(task, rng)
        else:
            self.reset(task, rng)
            self._model = copy.deepcopy(self._template)
        reseed_model(self._model, None, rng)

    def _reset_state(self, samples: InputBuffer, rng: np.random.Generator) -> None:
        """Start from the buffer `samples` and an untrained clone of the template, seeded from `rng`."""
        model = copy.deepcopy(self._template)
        reseed_model(model, "seed", rng)
        self._model = model.clone() if hasattr(model, "clone") else model
        self._samples = samples

    def _iterate_rows(self, X: Any) -> Iterable[Any]:
        """Validate the batch `X`, and return its rows as the model takes them."""
        X = self._samples.validate_inputs(X)
        if isinstance(X, list):
            return X
        if is_frame(X):
            return X.to_dict("records")
        if is_sparse(X):
            bounds = pairwise(X.indptr)
            return (dict(zip(X.indices[i:j].tolist(), X.data[i:j].tolist())) for i, j in bounds)
        return (dict(enumerate(row.ravel().tolist())) for row in X)

    def _predict_row(self, features: Any) -> Any:
        """Return the model's prediction for `features`, or the fallback prediction if that is None."""
        prediction = self._model.predict_one(features)
        return compute_fallback_prediction(self._samples) if prediction is None else prediction

    def _predict_probabilities(self, X: Any) -> np.ndarray:
        """Return the class probabilities for `X`, with the label frequencies where the model has none."""
        frequencies = compute_label_frequencies(self._samples)
        labels = range(len(frequencies))
        distributions = map(self._model.predict_proba_one, self._iterate_rows(X))
        weights = np.array(
            [[distribution.get(label, 0) for label in labels] for distribution in distributions], float
        )
        has_weight = weights.sum(axis=1) > 0
        weights[~has_weight] = frequencies
        return weights / weights.sum(axis=1, keepdims=True)


def _get_final_step(model: Any) -> Any:
    """Return the final step of `model` if it is a pipeline, and otherwise `model`."""
    if is_library_instance(model, "river.compose", "Pipeline"):
        return _get_final_step(list(model.steps.values())[-1])
    return model


def _is_multiclass(model: Any) -> bool:
    """Return whether the classifier `model` supports more than two classes."""
    model = _get_final_step(model)
    if getattr(model, "_multiclass", True):
        return True
    # `BanditClassifier` declares itself binary whatever its models are, and wrappers repeat that.
    if is_library_instance(model, "river.model_selection.base", "ModelSelectionClassifier"):
        return all(map(_is_multiclass, model.models))
    return is_library_instance(model, "river.base", "Wrapper") and _is_multiclass(model._wrapped_model)


def _can_predict_probabilities(model: Any) -> bool:
    """Return whether `model` implements `predict_proba_one`, which some River classifiers only inherit."""
    if not is_library_instance(model, "river.base", "Classifier"):
        return hasattr(model, "predict_proba_one")
    try:
        copy.deepcopy(model).predict_proba_one({})
    except Exception as error:
        return not isinstance(error, NotImplementedError)
    return True
