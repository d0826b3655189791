"""The ordinary least-squares predictor."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from compete_env._core.checks import check_bool, check_nonnegative
from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.batch import BatchContext, LearnerBatch
from compete_env.agents.ols.batch import OLSBatch, can_stack_fits
from compete_env.agents.ols.fit import (
    WORK_PER_CALL,
    Fits,
    add_sample,
    copy_fit,
    create_fits,
    predict_row,
    refactorize,
    solve_coefficients,
)
from compete_env.agents.protocols import check_task_kind
from compete_env.agents.samples import SampleBuffer, validate_features
from compete_env.data import Task


@dataclass(eq=False)
class OLS(BuiltInAgent):
    """Ordinary least-squares regression, with an optional ridge penalty.

    The agent has the exact fit after each sample. If the samples are too few, or are collinear to within
    the rounding of float32, it has the minimum-norm solution. It takes only numeric tables, declares
    `pure_predict`, and works without `reset`. Its arguments cannot be changed once it has learned.

    Args:
        fit_intercept: Whether to fit an intercept, which is not penalized.
        ridge: The non-negative weight of the coefficients' squared norm, as `alpha` in scikit-learn's
            `Ridge`.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> agent = ce.OLS()
        >>> agent.learn([[0], [1], [2]], [1.0, 3.0, 5.0])
        >>> agent.coefficients.round(3).tolist(), round(agent.intercept, 3)
        ([2.0], 1.0)
    """

    fit_intercept: bool = True
    ridge: float = 0.0

    pure_predict = True
    _task_kinds = ("regression",)
    _checks: ClassVar = {"fit_intercept": check_bool, "ridge": check_nonnegative}
    _structural_parameters = tuple(_checks)

    def __post_init__(self) -> None:
        self._samples = SampleBuffer(n_classes=0)
        self._reset_fit(n_features=0)

    @property
    def coefficients(self) -> np.ndarray:
        """A copy of the fitted coefficients, of shape `(n_features,)`."""
        return self._fit.coefficients[0].copy()

    @property
    def intercept(self) -> float:
        """The fitted intercept."""
        return self._fit.status["intercept"].item()

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all training samples and the fit.

        Args:
            task: The task, which sets the number of features.
            rng: Unused, because the fit is deterministic.

        Raises:
            ValueError: If `task.kind` is not "regression".
        """
        check_task_kind(self, task, *self._task_kinds)
        self._samples = SampleBuffer.from_task(task)
        self._reset_fit(task.n_features)

    def learn(self, X: Any, y: Any) -> None:
        """Add training samples and update the fit.

        Args:
            X: The new samples' features, of shape `(n_rows, n_features)`.
            y: Their targets, of shape `(n_rows,)`.
        """
        samples = self._samples
        first_new_row = samples.count
        samples.add(X, y)
        if not first_new_row:
            self._reset_fit(samples.X.shape[1])
        new_row_count = samples.count - first_new_row
        self._ensure_capacity(self._fit.status["rank"].item() + new_row_count)
        rows_per_call = WORK_PER_CALL // (self._fit.basis.size + 1) + 1
        for start in range(first_new_row, samples.count, rows_per_call):
            stop = min(start + rows_per_call, samples.count)
            if not _add_rows(self._fit, samples.X, samples.y, start, stop):
                self._ensure_capacity(samples.count)
                refactorize(self._fit, 0, *samples.get_arrays())
                break

    def predict(self, X: Any) -> np.ndarray:
        """Predict a target for each row.

        Args:
            X: Features, of shape `(n_rows, n_features)`.

        Returns:
            The predictions, of shape `(n_rows,)`. They are 0 before the first training sample.
        """
        X = validate_features(X, self._samples.n_features)
        predictions = np.zeros(len(X))
        if self._samples.count:
            _predict_rows(self._fit, X, predictions)
        return predictions

    @staticmethod
    def create_batches(context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
        """Return a compiled batch for `seats`, unless their fits would be too large for one.

        :meta private:
        """
        return [OLSBatch(context, seats)] if can_stack_fits(context) else []

    def _reset_fit(self, n_features: int) -> None:
        """Replace the fit with an empty one for `n_features` features."""
        self._fit = create_fits(1, n_features, rank_capacity=0)
        self._fit.status["fit_intercept"] = self.fit_intercept
        self._fit.status["ridge"] = self.ridge

    def _ensure_capacity(self, rank: int) -> None:
        """Grow the fit's arrays, if necessary, to hold `min(rank, n_features)` basis vectors."""
        old_fit = self._fit
        _, rank_capacity, n_features = old_fit.basis.shape
        if min(rank, n_features) > rank_capacity:
            self._fit = create_fits(1, n_features, rank_capacity=min(2 * rank + 8, n_features))
            copy_fit(old_fit, 0, self._fit, 0)


@cache_dispatch
@kernel()
def _add_rows(fit: Fits, X: np.ndarray, y: np.ndarray, start: int, stop: int) -> bool:
    """Add rows `start:stop` of `X` and `y` to `fit` and solve it. Return False if the rank is ambiguous."""
    for row in range(start, stop):
        add_sample(fit, 0, X[row], y[row])
        if fit.status[0].is_rank_ambiguous:
            return False
    solve_coefficients(fit, 0)
    return True


@cache_dispatch
@kernel()
def _predict_rows(fit: Fits, X: np.ndarray, predictions: np.ndarray) -> None:
    """Write the prediction of `fit` for each row of `X` into `predictions`."""
    for row in range(len(X)):
        predictions[row] = predict_row(fit, 0, X[row])
