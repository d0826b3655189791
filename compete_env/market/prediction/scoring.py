"""The quality of predictions, under the `quality` rule."""

import copy
import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compete_env._core.jit import Record, kernel
from compete_env.agents.calls import CallContext, RowContext, format_context
from compete_env.agents.protocols import format_seat_name
from compete_env.data import Dataset
from compete_env.data.arrays import list_rows
from compete_env.data.objects import copy_object
from compete_env.market.rule_records import create_rules_record
from compete_env.market.rules import PredictionRules, clone_rule
from compete_env.market.values import PerOutput

MIN_QUALITY = -1e300  # qualities are clipped here, so that their sums stay finite
_MIN_PROBABILITY = 1e-7


@kernel(inline=True)
def _score_prediction(rules: Record, n_classes: int, target: float, prediction: float) -> float:
    """Return 1 or 0 for a label, or minus the squared or absolute error for a number."""
    if n_classes:
        return 1.0 if prediction == target else 0.0
    error = abs(prediction - target)
    return max(-error if rules.quality_is_absolute else -error * error, MIN_QUALITY)


@kernel(inline=True)
def _score_weights(is_log: bool, label: int, weights: np.ndarray) -> float:
    """Return the log or Brier score of the normalized `weights`. Weights that are all 0 count as equal."""
    total = squared_norm = 0.0
    for weight in weights:
        total += weight
        squared_norm += weight * weight
    if total < 1e-150:
        label_probability = squared_norm = 1 / len(weights)
    else:
        label_probability = weights[label] / total
        squared_norm /= total * total
    if is_log:
        return np.log(max(label_probability, _MIN_PROBABILITY))
    return min(2 * label_probability - squared_norm - 1, 0.0)


@kernel(inline=True)
def score_seats(rules: Record, n_classes: int, target: float, seats: np.ndarray, actions: np.ndarray) -> None:
    """Set each present seat's `quality`, unless a custom function has, and the `score` that users see."""
    for i, seat in enumerate(seats):
        if seat.is_absent:
            continue
        if actions.shape[1] > 1:
            seat.quality = _score_weights(rules.quality_is_log, int(target), actions[i])
        elif not rules.quality_is_custom:
            seat.quality = _score_prediction(rules, n_classes, target, actions[i, 0])
        if not rules.choice_is_reputation:
            seat.score = seat.quality


def check_quality(data: Dataset, rules: PredictionRules) -> None:
    """Raise `ValueError` if `rules.quality` does not suit the task of `data`."""
    if data.task == "generation" and not rules.has_custom_quality:
        raise ValueError(
            f"task='generation' has no built-in quality, got quality={rules.quality!r}: "
            "pass quality=PerOutput(function), where function(input, target, output) returns a number"
        )
    if callable(rules.quality) and _has_per_output_signature(rules.quality):
        raise ValueError(
            f"quality is called as quality(target, predictions), but {rules.quality!r} needs three "
            "arguments: for a function of (input, target, output), pass quality=PerOutput(function)"
        )
    if isinstance(rules.quality, str) and rules.scores_probabilities != bool(data.n_classes):
        expected, actual = ("numbers", "labels") if data.n_classes else ("labels", "numbers")
        raise ValueError(f"quality={rules.quality!r} is for {expected}, but {data.name} has {actual}")


def _has_per_output_signature(function: Any) -> bool:
    """Return whether `function` has exactly three required positional parameters."""
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # A function that is written in C may have no signature.
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 3


def get_quality_range(data: Dataset, rules: PredictionRules) -> tuple[float, float]:
    """Return the lowest and the highest value of `rules.quality` on `data`. A function is unbounded."""
    if rules.has_custom_quality:
        return -math.inf, math.inf
    if rules.quality == "brier":
        return -2.0, 0.0
    if rules.quality == "log":
        return math.log(_MIN_PROBABILITY), 0.0
    return (0.0, 1.0) if data.n_classes else (-math.inf, 0.0)


class Scorer:
    """Scores many users at once, outside any round. It has its own copy of a custom `quality`."""

    def __init__(self, data: Dataset, rules: PredictionRules) -> None:
        self._record = create_rules_record(rules)
        self._data = data
        self._quality = clone_rule(rules.quality) if rules.has_custom_quality else None

    def score_predictions(
        self, rows: np.ndarray, predictions: np.ndarray, seats: Sequence[int], context: CallContext
    ) -> np.ndarray:
        """Return the qualities of valid `predictions`, of shape (`rows`, `seats`). Errors name `context`."""
        data = self._data
        targets = data.get_targets(rows)
        qualities = np.empty(predictions.shape)
        if self._quality is None:
            _score_table(self._record, data.n_classes, targets.astype(np.float64), predictions, qualities)
            return qualities
        if data.n_classes:
            predictions = predictions.astype(np.int64)
        if not isinstance(self._quality, PerOutput):
            return self._call_quality_by_row(targets, predictions)
        for index, target in enumerate(list_rows(targets)):
            row_context = RowContext(context, data, rows[index, None])
            (row_input,) = list_rows(data.get_inputs(row_context.rows))
            qualities[index] = [
                call_per_output("quality", self._quality, (row_input, target, output), seat, row_context)
                for seat, output in zip(seats, predictions[index].tolist())
            ]
        return qualities

    def _call_quality_by_row(self, targets: Any, predictions: np.ndarray) -> np.ndarray:
        """Return the results of the `quality` function for each row of `predictions`."""
        function: Any = self._quality
        user_count, seat_count = predictions.shape
        results = map(function, list_rows(targets), predictions.copy())
        # Checking every row's shape would take longer than most functions do.
        first = [_validate_qualities(result, seat_count) for result in itertools.islice(results, 1)]
        qualities = np.fromiter(itertools.chain(first, results), (np.float64, (seat_count,)), user_count)
        if not _clip_qualities(qualities.reshape(-1)):
            for row in qualities:
                _validate_qualities(row, seat_count)
        return qualities


@kernel()
def _score_table(
    rules: np.ndarray, n_classes: int, targets: np.ndarray, predictions: np.ndarray, qualities: np.ndarray
) -> None:
    for user in range(len(targets)):
        for seat in range(predictions.shape[1]):
            qualities[user, seat] = _score_prediction(
                rules[0], n_classes, targets[user], predictions[user, seat]
            )


@kernel()
def score_probabilities(is_log: bool, labels: np.ndarray, weights: np.ndarray, qualities: np.ndarray) -> None:
    """Write the proper scores of one seat's `weights`, of shape (users, classes), to `qualities`."""
    for user, label in enumerate(labels):
        qualities[user] = _score_weights(is_log, label, weights[user])


def call_per_output(
    name: str, rule: PerOutput, arguments: tuple[Any, Any, Any], seat: int, context: RowContext
) -> float:
    """Return the value of the rule `name` for `arguments`, which are the input, the target and the output.

    Raises:
        RuntimeError: If the function raises an exception. The message names `seat` and `context`.
        ValueError: If it returns anything but a finite number.
    """
    # The other seats and rules get the same objects. An output may hold one that has no deep copy.
    row_input, target, output = arguments
    is_container = isinstance(output, (list, dict, set, np.ndarray))
    copies = copy_object(row_input), copy_object(target), copy.copy(output) if is_container else output
    try:
        result = rule.function(*copies)
    except Exception as error:
        subject = _describe_output(output, seat, context)
        raise RuntimeError(f"{name}={rule!r} raised {type(error).__name__} for {subject}: {error}") from error
    try:
        value = math.nan if isinstance(result, (str, bytes)) else float(result)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= -MIN_QUALITY:
        raise ValueError(
            f"{name}={rule!r} must return a finite number, but returned {result!r:.80} for "
            f"{_describe_output(output, seat, context)}"
        )
    return value


def _describe_output(output: Any, seat: int, context: RowContext) -> str:
    return f"the output {output!r:.80} of {format_seat_name(seat)} {format_context(context)}"


def call_quality(function: Any, target: Any, predictions: np.ndarray, context: RowContext) -> np.ndarray:
    """Return a custom quality `function` of one user's `predictions`. Errors name `context`."""
    try:
        result = function(target, predictions.copy())
    except Exception as error:
        error.add_note(
            f"This happened in quality(target, predictions) {format_context(context)}. "
            "For a function of (input, target, output), pass quality=PerOutput(function)."
        )
        raise
    return _validate_qualities(result, len(predictions), context)


def _validate_qualities(result: Any, count: int, context: RowContext | None = None) -> np.ndarray:
    qualities = to_float_array(result)
    if qualities.shape != (count,) or not _clip_qualities(qualities):
        raise ValueError(
            f"the quality function must give one number for each of {count} predictions, "
            f"none NaN or +inf, but gave {result!r}{f' {format_context(context)}' if context else ''}"
        )
    return qualities


@kernel()
def _clip_qualities(qualities: np.ndarray) -> bool:
    """Clip `qualities` at MIN_QUALITY, and return whether none is NaN or too large to be summed."""
    for i, quality in enumerate(qualities):
        if not quality <= -MIN_QUALITY:
            return False
        qualities[i] = max(quality, MIN_QUALITY)
    return True


def unpermute_labels(label_names: np.ndarray, permuted_labels: np.ndarray) -> np.ndarray:
    """Return the true labels of `permuted_labels`, as floats."""
    return np.argsort(label_names)[permuted_labels.astype(np.int64)].astype(np.float64)


def to_float_array(result: Any) -> np.ndarray:
    """Return the `result` of a custom function as a new float array, or NaN if it is not numeric."""
    try:
        return np.array(result, np.float64)
    except (TypeError, ValueError):
        return np.array(np.nan)
