"""Functions from a batch of inputs to a feature matrix, and the validation of their results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from compete_env.data.arrays import (
    convert_to_pandas,
    count_rows,
    format_values,
    is_frame,
    is_sparse,
    validate_matrix,
)
from compete_env.data.model_state import ModelRecord, find_changed_models, record_models


class TransformError(ValueError):
    """A transform raised an exception, which is the `__cause__`, or returned an invalid result.

    Args:
        problem: A phrase that follows the transform's name, such as "raised KeyError".
        index: The index of the first affected row.
        detail: The exception's message, or what was expected.
    """

    def __init__(self, problem: str, index: int, detail: str) -> None:
        super().__init__(problem, index, detail)

    def __str__(self) -> str:
        return self.format_message(f"for row {self.args[1]} of X")

    def format_message(self, location: str) -> str:
        """Return the message, with the phrase `location` for the affected row."""
        problem, _, detail = self.args
        return f"transform {problem} {location}: {detail}"


@dataclass(frozen=True, slots=True, eq=False)
class TransformState:
    """What determines the meaning of a transform's features. Features of different states must not be mixed.

    Attributes:
        models: The state of the transform's models after its first call.
        columns: The column names of its results, or None if they are not frames.
    """

    models: ModelRecord
    columns: list[Any] | None

    def __deepcopy__(self, memo: dict[int, Any]) -> "TransformState":
        return self


class Transform:
    """A user's `function`, which copies share. Without a `__dict__`, it also ends a traversal of components.

    Raises:
        TypeError: If `function` is not callable.
    """

    __slots__ = ("function",)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(
                "transform must be a function from a batch of inputs to a feature matrix, such as "
                f"encoder.encode or a fitted transformer's .transform, got {type(function).__name__}"
            )
        self.function = function

    def __deepcopy__(self, memo: dict[int, Any]) -> "Transform":
        return self

    @property
    def owner(self) -> Any:
        """The object of a bound method, which is created anew at each access, or else the function."""
        function: Any = self.function
        return function.__self__ if isinstance(function, MethodType | BuiltinMethodType) else function

    @property
    def key(self) -> tuple[Any, ...]:
        """A value that identifies the function for as long as `owner` exists."""
        function: Any = self.function
        if function is self.owner:
            return (id(function),)
        return id(self.owner), getattr(function, "__func__", None) or function.__name__

    @property
    def name(self) -> str:
        """A short name, such as "SentenceTransformer.encode"."""
        function = self.function.func if isinstance(self.function, partial) else self.function
        name = getattr(function, "__name__", type(function).__name__)
        return f"{type(function.__self__).__name__}.{name}" if isinstance(function, MethodType) else name

    def compute_features(self, X: Any, state: TransformState | None) -> tuple[Any, TransformState]:
        """Return the features of the batch `X`, as a finite float32 array or CSR matrix, and their state.

        Args:
            X: The inputs.
            state: The state of the earlier features that these will be used with, or None if there are none.

        Raises:
            TransformError: If the function raises an exception, returns anything else, or has another state.
        """
        row_count = count_rows(X)
        try:
            output = self.function(X)
        except Exception as error:
            raise TransformError(f"raised {type(error).__name__}", 0, str(error)) from error
        if hasattr(output, "detach"):  # A tensor may have gradients, or be on a GPU.
            output = output.detach().cpu().float()
        matrix: Any
        try:
            output = convert_to_pandas(output)
            matrix = output if is_sparse(output) else validate_matrix("its result", output)
        except ValueError as error:
            raise TransformError("returned no feature matrix", 0, str(error)) from None
        if matrix.ndim != 2 or matrix.shape[0] != row_count or not matrix.shape[1]:
            expected = f"expected shape ({row_count}, n_features), with one row for each input of the batch"
            raise TransformError(f"returned shape {matrix.shape}", 0, expected)
        with np.errstate(over="ignore"):
            features = matrix.tocsr().astype(np.float32) if is_sparse(matrix) else matrix.astype(np.float32)
        _check_finite(features)
        columns = output.columns.tolist() if is_frame(output) else None
        if state is None:
            return features, TransformState(record_models(self.function), columns)
        self.check_state(state, columns)
        return features, state

    def has_changed(self, state: TransformState | None) -> bool:
        """Return whether a model of the function was refitted, trained or replaced since `state`."""
        return bool(state and find_changed_models(state.models, self.function))

    def check_state(self, state: TransformState, columns: list[Any] | None) -> None:
        """Raise `TransformError` unless new features with the names `columns` match those of `state`."""
        if self.has_changed(state):
            raise TransformError(
                "used a changed model",
                0,
                "a model or a variable that it reads was refitted or reassigned after the earlier features. "
                "Fit it once, before the market, and bind a loop's variable, as in lambda X, size=size: ...",
            )
        if columns and state.columns and columns != state.columns:
            raise TransformError(
                f"returned the columns {format_values(columns)}",
                0,
                f"earlier batches had {format_values(state.columns)}, so use the same columns in one order",
            )

    def export_state(self, state: TransformState) -> TransformState:
        """Return `state` for a pickle. It holds no model's values, and remains changed if it is now."""
        changed_paths = find_changed_models(state.models, self.function)
        return TransformState({path: [] for path in changed_paths}, state.columns)


def _check_finite(features: Any) -> None:
    """Raise `TransformError` for the first row of `features` that has NaN or infinity."""
    values = features.data if is_sparse(features) else features
    if (is_finite := np.isfinite(values)).all():
        return
    index = np.unravel_index(is_finite.argmin(), values.shape)
    row = features.indptr.searchsorted(index[0], "right") - 1 if is_sparse(features) else index[0]
    raise TransformError(f"returned {values[index]}", int(row), "every feature must be finite as float32")
