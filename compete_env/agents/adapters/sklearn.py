"""The adapter for scikit-learn estimators and pipelines."""

import warnings
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from compete_env._core.checks import allow_none, check_bool, check_count, check_option
from compete_env.agents.adapters import sklearn_fitting as fitting
from compete_env.agents.adapters import skorch_networks
from compete_env.agents.adapters.common import (
    compute_fallback_prediction,
    compute_label_frequencies,
    draw_seed,
    is_library_instance,
    iterate_components,
    reseed_model,
)
from compete_env.agents.adapters.fit_warnings import filter_fit_warnings
from compete_env.agents.adapters.input_buffer import InputBuffer
from compete_env.agents.adapters.sklearn_copying import clone_estimator, copy_estimator
from compete_env.agents.adapters.sklearn_rowwise import is_rowwise, predict_proba_rowwise, predict_rowwise
from compete_env.agents.adapters.torch_modules import check_whole_numbers, fork_torch_rng
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.protocols import check_task_kind, get_agent_name
from compete_env.data import Dataset, Task
from compete_env.data.arrays import count_rows
from compete_env.data.batches import slice_rows
from compete_env.data.inputs import copy_inputs

_REFIT_GROWTH_FRACTION = 0.1
_UNREACHABLE_SAMPLE_COUNT = 2**62
_FIT_WARNING_SAMPLE_COUNT = 200  # A fit that fails with this many samples emits a warning.
_TRIAL_TRAIN_SIZES = (500, 20_000)
_TRIAL_TEST_SIZE = 20
_UNRECOVERABLE_ERRORS = (TypeError, NameError, ImportError, MemoryError, Warning)
# For each data set, the repr of each agent whose trial fit succeeded.
_FITTABLE_AGENTS: weakref.WeakKeyDictionary[Dataset, set[str]] = weakref.WeakKeyDictionary()


class SklearnAgent(BuiltInAgent):
    """A predictor that wraps a scikit-learn classifier, regressor, pipeline or parameter search.

    A market applies this adapter to an estimator automatically, so construct it only to set its options. By
    default, the agent refits the estimator on all its samples whenever their count has grown by 10%, which is
    after every sample up to 20. It therefore scores about as well as one `fit` on the same samples. A seat
    reports each category of warning from its refits once.

    Each seat starts from an unfitted clone, except that a model in a `FrozenEstimator` stays fitted and never
    changes. Every `random_state`, `random_seed` and `seed` in the clone is replaced by a seed of the seat,
    including those of nested estimators and cross-validation splitters. So are LightGBM's specific seeds,
    such as `bagging_seed`, and CatBoost's default seed.

    The estimator receives a numeric table as a float64 array, so a pipeline must select columns by index.
    Raw inputs, such as strings and frames, reach it as they are. If an estimator requires consecutive
    labels, the adapter renumbers the classes that it has seen.

    A fit or a prediction can fail because the seat has too few samples. To tell that from a misconfigured
    estimator, the agent then tests a temporary clone on up to 20,000 of the market's training rows, and
    raises an error if that fails too. Otherwise it keeps its last fit, or predicts the mean target or the
    majority label, which is the lowest label in a tie. It emits a warning for a failed prediction, and for a
    failed fit with 200 samples or more. Outside a market there is no such test, only the warning.

    Args:
        model: The estimator, which is not modified. The estimators of XGBoost, LightGBM, CatBoost and skorch
            are accepted too.
        refit_every: A fixed number of new samples between refits, in place of the 10% rule.
        incremental: Whether to pass each new sample to `partial_fit` once, after a full first fit, instead
            of refitting. An estimator without `fit` always learns in this way. It requires a `partial_fit`
            that works on single rows, which excludes `GaussianNB`, `early_stopping` and
            `class_weight="balanced"`. An `MLPClassifier` gets `warm_start=False`, because `partial_fit`
            already continues from the current weights.
        pure_predict: Whether the market may predict for many users in one batch; see `Predictor`. By
            default, it is True only where a row's prediction is exactly the same in every batch:

            - linear models such as `LogisticRegression`, `SGDClassifier`, `Perceptron`, `LinearRegression`,
              `Ridge`, `Lasso` and `LinearSVC`, whose coefficients the adapter applies row by row;
            - trees, forests, gradient boosting, kernel SVMs and `GaussianNB`;
            - any of these in a pipeline after `StandardScaler`, `MinMaxScaler`, `MaxAbsScaler`,
              `RobustScaler`, `PolynomialFeatures`, or scikit-learn's text vectorizers.

            For other models, BLAS rounds a row differently in batches of different sizes. You can pass True
            for one whose predictions are not random. Runs are then faster and still reproducible, but
            `compete` and `play` may resolve a near-tie differently.

    Attributes:
        waiting_for: The exception type and message of the last fit if it lacked data, and otherwise None.

    Raises:
        TypeError: If `model` is not an instance of a classifier or a regressor.
        ValueError: If `incremental` is combined with `refit_every`, or `model` does not support it.

    Note:
        A skorch network receives features in the dtype of its parameters, float32 or float64, and integer
        arrays as in `TorchAgent`. Regression targets have the parameters' dtype, and the shape of the
        module's outputs. A `NeuralNetClassifier` needs one output for each class of the task, and
        `predict_proba` returns its own probabilities, for unseen classes too.

        Its weights, shuffling and dropout follow the run's seed, and the state of torch's global generators
        is preserved. With a module class, each refit draws new weights. With a module instance, each refit
        starts from that instance's weights.

        With the default `train_split`, the first fit happens once there are enough samples to split.
        `incremental=True` requires `train_split=None`. Unless you set `torch_load_kwargs`, a seat's copy has
        `torch_load_kwargs={"weights_only": False}`, because skorch 1.4 cannot otherwise unpickle a fitted
        network with torch 2.16.

    Example:
        >>> import compete_env as ce
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> agent = ce.SklearnAgent(DecisionTreeClassifier(), refit_every=10)
        >>> result = ce.compete("blobs", [agent] * 2, rounds=50, seed=0)
        >>> result.agents[0].model.n_features_in_
        2
    """

    is_adapter = True
    pure_predict = False
    _checks: ClassVar = {"refit_every": allow_none(check_count), "incremental": check_bool}
    _structural_parameters = ("incremental",)
    # A weak reference to the market's data set, which only `_check_fittable` trains on.
    _dataset_ref: Any = None
    _samples: InputBuffer

    def __init__(
        self,
        model: Any,
        *,
        refit_every: int | None = None,
        incremental: bool = False,
        pure_predict: bool | None = None,
    ) -> None:
        if isinstance(model, type) or not fitting.is_estimator(model):
            raise TypeError(f"model must be an estimator instance with fit and predict, got {model!r}")
        check_option("pure_predict", pure_predict, (None, True, False))
        self._template = model
        self._is_rowwise = is_rowwise(model)
        self.refit_every = refit_every
        self.incremental = incremental
        self.pure_predict = self._is_rowwise if pure_predict is None else pure_predict
        self._task_kinds = fitting.get_task_kinds(model)
        samples = InputBuffer(n_classes=None if "classification" in self._task_kinds else 0)
        self._reset_state(samples, np.random.default_rng(0))
        self._model = model  # Until `reset`, a change to `self.model` must apply to the template.

    @property
    def model(self) -> Any:
        """The wrapped estimator in its current state of training."""
        return self._model

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all samples, and start from an unfitted clone of the estimator.

        Args:
            task: The market's task.
            rng: The source of the clone's random states.

        Raises:
            ValueError: If the estimator does not support `task`.
        """
        check_task_kind(self, task, *self._task_kinds)
        self._reset_state(InputBuffer.from_task(task), rng)
        if task.n_classes > 2 and skorch_networks.is_binary_network(self._model):
            raise ValueError(
                f"{get_agent_name(self)} supports only two classes, got n_classes={task.n_classes}: "
                "use NeuralNetClassifier"
            )
        if fitting.is_frozen(self._model):
            self._load_fitted_template(task)

    def learn(self, X: Any, y: Any) -> None:
        """Store new samples, and update or refit the estimator according to the schedule.

        Args:
            X: A batch of inputs.
            y: The target of each row.
        """
        samples = self._samples
        start = samples.count
        samples.add(X, y)
        if self._uses_partial_fit and self._is_fitted and samples.count > start:
            if samples.n_classes == self._fitted_class_count:
                self._call_partial_fit(self._convert_inputs(X), self._copy_targets(start))
            else:  # Without `reset`, a new label can appear, which `partial_fit` would reject.
                self._refit_model()
        elif samples.count >= self._next_fit_count:
            self._refit_model()

    @property
    def patience(self) -> int:
        """The number of further samples after which the predictions can change."""
        if self._is_fitted and not self._uses_partial_fit:
            return self._next_fit_count - self._samples.count
        return 1

    def predict(self, X: Any) -> np.ndarray:
        """Predict a label or a number for each row.

        Args:
            X: A batch of inputs.

        Returns:
            The estimator's predictions, with the majority label or the mean target for each row that it
            cannot predict yet.
        """
        X = self._convert_inputs(X)
        row_count = count_rows(X)
        if not self._is_fitted:
            return np.full(row_count, compute_fallback_prediction(self._samples))
        try:
            with self._fork_rng_for_prediction():
                return self._call_predict(self._model, self._labels, X)
        except Exception as error:
            self._handle_model_error(
                error, "cannot predict some rows yet, and returns the majority label or the mean for them"
            )
        if row_count == 1:
            return np.array([compute_fallback_prediction(self._samples)])
        return np.concatenate([SklearnAgent.predict(self, half) for half in _split_batch(X)])

    @property
    def predict_proba(self) -> Callable[[Any], np.ndarray]:
        """The method `predict_proba(X)`, which exists only if the estimator has it.

        It returns an array of shape `(n_rows, n_classes)`. A class that the estimator has not seen has
        probability 0, even if a boosting model's `num_class` declares it. Until the estimator can predict,
        the probabilities are the label frequencies of the samples.
        """
        if not hasattr(self._model, "predict_proba"):
            raise AttributeError(f"{get_agent_name(self)} has no predict_proba")
        return self._predict_probabilities

    def __repr__(self) -> str:
        schedule = f", refit_every={self.refit_every}" if self.refit_every else ""
        mode = ", incremental=True" if self.incremental else ""
        return f"SklearnAgent({self._template!r}{schedule}{mode})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "SklearnAgent":
        # The default implementation calls `__getstate__`, and would drop `_dataset_ref`.
        clone = object.__new__(type(self))
        memo[id(self)] = clone
        vars(clone).update(copy_estimator(vars(self), memo))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dataset_ref"}

    def _reset_state(self, samples: InputBuffer, rng: np.random.Generator) -> None:
        """Start from the buffer `samples` and an unfitted clone of the template, seeded from `rng`."""
        self._check_schedule()
        self._unfitted_model = clone_estimator(self._template)
        reseed_model(self._unfitted_model, "random_state", rng)
        self._model = self._unfitted_model
        self._samples = samples
        self._rng = rng
        self._uses_partial_fit = self.incremental or not (
            hasattr(self._model, "fit") or fitting.is_frozen(self._model)
        )
        if self._uses_partial_fit:
            fitting.enable_partial_fit(self._model)
        self._is_fitted = False
        self._fitted_class_count = 0
        self._next_fit_count = 1
        self._labels: np.ndarray | None = None  # The label of each class index, if they were renumbered.
        self._reported_categories: set[type[Warning]] = set()
        self._has_warned = False
        self.waiting_for: str | None = None
        self._float_dtype: Any = np.float64
        self._torch_device = None  # Set only if the estimator contains a skorch network.
        network = next(skorch_networks.iterate_networks(self._model), None)
        if network is not None:
            self._float_dtype = skorch_networks.infer_float_dtype(network)
            self._torch_device = skorch_networks.get_device(network)
            self._reseed_torch(rng)
        self._network_input_dtype: np.dtype | None = None  # Inferred from the first array for a bare network.
        self._partial_fit_dtype: Any = None  # Set if it differs from the dtype of other calls.

    def _check_schedule(self) -> None:
        """Raise ValueError if `incremental` conflicts with `refit_every` or with the estimator."""
        if self.incremental and self.refit_every:
            raise ValueError(f"refit_every must be None when incremental=True, got {self.refit_every}")
        if self.incremental and not fitting.can_fit_single_rows(self._template):
            raise ValueError(
                "incremental=True requires a partial_fit that works on single rows, which this "
                f"{type(self._template).__name__} lacks (early_stopping, class_weight='balanced', "
                "train_split and batch normalization each prevent it): omit incremental to refit it"
            )

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        if self._has_learned():
            super()._resume(task, rng)
            return
        if not fitting.is_fitted(self._template):
            raise ValueError(
                f"Trained requires a fitted estimator, got a {get_agent_name(self)} that is not fitted"
            )
        self.reset(task, rng)
        self._load_fitted_template(task)
        self._reseed(rng)
        if not (self._uses_partial_fit or fitting.is_frozen(self._model)):
            warnings.warn(
                f"{get_agent_name(self)} cannot learn new samples incrementally, so it will not be updated. "
                "If that is intended, wrap it in FrozenEstimator; otherwise, train a SklearnAgent and pass "
                "that to Trained",
                stacklevel=2,
            )

    def _reseed(self, rng: np.random.Generator) -> None:
        reseed_model(self._model, None, rng)
        reseed_model(self._unfitted_model, "random_state", rng)
        self._rng = rng
        if self._torch_device is not None:
            self._reseed_torch(rng)

    def _reseed_torch(self, rng: np.random.Generator) -> None:
        """Draw from `rng` separate torch seeds for fits and predictions, so neither affects the other."""
        self._fit_seed = draw_seed(rng)
        self._prediction_seed = draw_seed(rng)

    def _fork_rng_for_fit(self) -> AbstractContextManager[None]:
        """Return a context in which torch's seed depends only on the seat and its sample count."""
        if self._torch_device is None:
            return nullcontext()
        return fork_torch_rng(self._fit_seed + self._samples.count, self._torch_device)

    def _fork_rng_for_prediction(self) -> AbstractContextManager[None]:
        """Return a context with a new torch seed: skorch's data loader draws a number even to predict."""
        if self._torch_device is None:
            return nullcontext()
        self._prediction_seed += 1
        return fork_torch_rng(self._prediction_seed, self._torch_device)

    def _get_dataset(self) -> Dataset | None:
        """Return the market's data set, or None outside a market."""
        return None if self._dataset_ref is None else self._dataset_ref()

    def _load_fitted_template(self, task: Task) -> None:
        """Start `task` from a copy of the fitted template, never to be refitted: its samples are unknown."""
        model = copy_estimator(self._template)
        dataset = self._get_dataset()
        fitting.check_fitted_for(model, task, dataset.feature_names if dataset else [])
        fitting.enable_partial_fit(model)
        skorch_networks.declare_classes(model, task.n_classes)
        labels = getattr(model, "classes_", None)
        has_all_classes = labels is None or len(labels) == task.n_classes
        self._uses_partial_fit = (
            has_all_classes and not self.refit_every and fitting.can_fit_single_rows(model)
        )
        self._model = model
        self._is_fitted = True
        self._fitted_class_count = task.n_classes
        self._next_fit_count = _UNREACHABLE_SAMPLE_COUNT
        # Some estimators accept `partial_fit` only in the precision of their first fit.
        dtypes = (getattr(component, "dtype", None) for component in iterate_components(model))
        if self._torch_device is None and np.float32 in dtypes:
            self._partial_fit_dtype = np.float32

    def _convert_inputs(self, X: Any) -> Any:
        """Return a validated copy of the batch `X`, as the estimator takes it."""
        X = self._samples.validate_inputs(X)
        if not isinstance(X, np.ndarray):
            return copy_inputs(X)
        if skorch_networks.is_network(self._model):
            if self._network_input_dtype is None:
                row = np.zeros(X.shape[1:], X.dtype)
                self._network_input_dtype = skorch_networks.infer_input_dtype(
                    self._model, row, self._float_dtype
                )
            if self._network_input_dtype.kind != "f":
                check_whole_numbers(X)
            return X.astype(self._network_input_dtype)
        needs_cast = X.ndim == 2 or (self._torch_device is not None and X.dtype.kind == "f")
        return X.astype(self._float_dtype if needs_cast else X.dtype)

    def _copy_targets(self, start: int) -> np.ndarray:
        """Return a copy of the targets of the samples from index `start` on."""
        samples = self._samples
        return samples.cast_targets(samples.y[start : samples.count].copy())

    def _call_partial_fit(self, X: Any, y: np.ndarray) -> None:
        """Pass the converted inputs `X` and the targets `y` to the fitted model's `partial_fit`."""
        with np.errstate(divide="ignore"), self._fork_rng_for_fit():
            if self._torch_device is not None:
                y = skorch_networks.convert_targets(
                    self._model, X, y, self._samples.n_classes, self._float_dtype, is_fitted=True
                )
            if self._partial_fit_dtype and isinstance(X, np.ndarray) and X.ndim == 2:
                X = X.astype(self._partial_fit_dtype)
            self._model.partial_fit(X, y)

    def _refit_model(self) -> None:
        """Fit a new model to all samples, or keep the previous model if they are too few."""
        X = self._convert_inputs(self._samples.take_inputs(np.arange(self._samples.count)))
        y = self._copy_targets(0)
        first_row = copy_inputs(slice_rows(X, 0, 1))
        if is_library_instance(self._unfitted_model, "sklearn.dummy", "DummyClassifier"):
            # With an integer seed, it would repeat the same random draw in every call of `predict`.
            self._unfitted_model.random_state = np.random.RandomState(draw_seed(self._rng))
        try:
            with self._fork_rng_for_fit():
                model, labels = self._fit_clone(X, y, self._reported_categories)
                # Nearest-neighbor estimators detect too few samples only in `predict`.
                self._call_predict(model, labels, first_row)
        except Exception as error:
            is_overdue = len(y) >= _FIT_WARNING_SAMPLE_COUNT
            warning = f"still cannot be fitted with {len(y):,} samples" if is_overdue else None
            self._handle_model_error(error, warning)
            self.waiting_for = _format_error(error)
        else:
            self._model = model
            self._labels = labels
            self._is_fitted = True
            self._fitted_class_count = self._samples.n_classes
            self.waiting_for = None
        if self._is_fitted and self.refit_every:
            interval = self.refit_every
        else:
            interval = max(int(_REFIT_GROWTH_FRACTION * len(y)), 1)
        self._next_fit_count = len(y) + interval

    def _fit_clone(
        self, X: Any, y: np.ndarray, reported_categories: set[type[Warning]]
    ) -> tuple[Any, np.ndarray | None]:
        """Call `fitting.fit_clone` on `X` and `y`, suppressing the warnings in `reported_categories`."""
        from sklearn.exceptions import ConvergenceWarning

        if self._uses_partial_fit:
            reported_categories.add(ConvergenceWarning)  # `partial_fit` continues the optimization.
        model = self._unfitted_model
        n_classes = self._samples.n_classes
        with filter_fit_warnings(reported_categories), np.errstate(divide="ignore", invalid="ignore"):
            if self._torch_device is not None:
                skorch_networks.declare_classes(model, n_classes)
                y = skorch_networks.convert_targets(
                    model, X, y, n_classes, self._float_dtype, is_fitted=False
                )
            return fitting.fit_clone(model, X, y, n_classes, self._uses_partial_fit)

    def _call_predict(self, model: Any, labels: np.ndarray | None, X: Any) -> np.ndarray:
        """Return the validated predictions of `model` for `X`, mapped through `labels` if that is set."""
        predict = predict_rowwise if self._is_rowwise else fitting.predict_targets
        # Some estimators take the logarithm of an unseen class's count, which is 0.
        with np.errstate(divide="ignore", invalid="ignore"):
            predictions = np.asarray(predict(model, X))
        row_count = count_rows(X)
        if predictions.size != row_count:
            raise ValueError(
                f"predict must return one value for each of {row_count} rows, got {predictions.size}"
            )
        if predictions.dtype.kind == "f" and np.isnan(predictions).any():
            raise ValueError("predict must return numbers, got NaN")
        predictions = predictions.reshape(row_count)  # CatBoost and skorch can return a column.
        return predictions if labels is None else labels[predictions.astype(np.intp)]

    def _handle_model_error(self, error: Exception, warning: str | None) -> None:
        """Raise unless more samples can prevent `error`, and emit `warning` if it is the agent's first."""
        if isinstance(error, _UNRECOVERABLE_ERRORS) or self._next_fit_count == _UNREACHABLE_SAMPLE_COUNT:
            raise error
        dataset = self._get_dataset()
        if dataset and repr(self) not in _FITTABLE_AGENTS.setdefault(dataset, set()):
            with self._fork_rng_for_fit():
                self._check_fittable(dataset)
            _FITTABLE_AGENTS[dataset].add(repr(self))
        if warning and not self._has_warned:
            self._has_warned = True
            message = f"{get_agent_name(self)} {warning}: {_format_error(error)}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _check_fittable(self, dataset: Dataset) -> None:
        """Raise unless a temporary clone, fitted to many rows of `dataset`, can predict most other rows."""
        sample_rows = np.arange(len(dataset.targets))[dataset._sample_rows]
        candidates = sample_rows[sample_rows < dataset.n_train], np.arange(dataset.n_train)
        for rows, train_size in zip(candidates, _TRIAL_TRAIN_SIZES):
            permutation = np.random.default_rng(0).permutation(rows)
            test_rows = permutation[-_TRIAL_TEST_SIZE:]
            train_size = min(train_size, max(len(rows) - _TRIAL_TEST_SIZE, _TRIAL_TEST_SIZE))
            train_rows = np.sort(permutation[:train_size])
            X_train = self._convert_inputs(dataset.get_inputs(train_rows))
            errors = []
            try:
                model, labels = self._fit_clone(X_train, dataset.y[train_rows], {Warning})
            except Exception as error:
                errors.append(error)
                continue
            for row in test_rows:
                try:
                    with filter_fit_warnings({Warning}):
                        self._call_predict(model, labels, self._convert_inputs(dataset.get_inputs([row])))
                except Exception as error:
                    errors.append(error)
            if len(errors) < len(test_rows) / 2:
                return
        raise ValueError(
            f"the estimator fails even with {len(train_rows):,} rows of {dataset.name}, so change its "
            f"parameters or use another estimator: {_format_error(errors[0])}"
        ) from errors[0]

    def _predict_probabilities(self, X: Any) -> np.ndarray:
        """Return the class probabilities for `X`, with the label frequencies where the model has none."""
        X = self._convert_inputs(X)
        row_count = count_rows(X)
        probabilities = np.tile(compute_label_frequencies(self._samples), (row_count, 1))
        if not self._is_fitted:
            return probabilities
        model = self._model
        try:
            with np.errstate(divide="ignore", invalid="ignore"), self._fork_rng_for_prediction():
                outputs = predict_proba_rowwise(model, X) if self._is_rowwise else model.predict_proba(X)
                outputs = np.asarray(outputs)
        except Exception as error:
            self._handle_model_error(error, "cannot predict probabilities for some rows yet")
            if row_count == 1:
                return probabilities
            return np.concatenate([self._predict_probabilities(half) for half in _split_batch(X)])
        labels = getattr(model, "classes_", range(outputs.shape[1])) if self._labels is None else self._labels
        aligned = fitting.align_probabilities(outputs, labels, self._samples.n_classes)
        is_finite = np.isfinite(aligned).all(axis=1)
        probabilities[is_finite] = aligned[is_finite]
        return probabilities


def _split_batch(X: Any) -> tuple[Any, Any]:
    """Return the two halves of the batch `X`."""
    middle = (count_rows(X) + 1) // 2
    return slice_rows(X, 0, middle), slice_rows(X, middle)


def _format_error(error: Exception) -> str:
    """Return the type and message of `error`. The message of a `KeyError` alone is only the key."""
    return f"{type(error).__name__}: {error}"
