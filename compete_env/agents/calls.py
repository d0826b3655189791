"""Validated calls of an agent's methods, with errors that name the seat and the round.

In every function, `seat` is the agent's seat index and `t` is the context of the call. Both are used
only in error messages. An exception in the agent is raised as the cause of an `AgentError`.
"""

from collections.abc import Mapping, Sequence, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from compete_env._core.jit import kernel
from compete_env.agents.protocols import AgentError, describe_seat, format_seat_name, make_agent_error
from compete_env.data.arrays import count_rows, format_values, is_frame

CLASS_WEIGHTS = -1  # The value of `n_actions` when an action is a vector with one weight per class.
GENERATION_BATCH_SIZE = 64  # The most inputs in one call, since a language model's memory grows with them.
_NUMERIC_DTYPE_KINDS = "iufb"
_MAX_LISTED_ROW_IDS = 3

type CallContext = int | str | RowContext | None  # A round, a phrase, or None for held-out users.


class RowContext(NamedTuple):
    """The context `t` of a call about the `rows` of `data`. It is formatted only if the call fails."""

    t: CallContext
    data: Any
    rows: Any


class InvalidActionError(ValueError):
    """A seat's prediction or action is outside the market's action space.

    Args:
        seat: The seat index.
        value: The invalid action, or None if it is missing.
        n_actions: The number of discrete actions, 0 for any finite number, or `CLASS_WEIGHTS`.
        context: A phrase that describes the call, such as "at round 3".
    """

    def __init__(self, seat: int, value: Any, n_actions: int, context: str) -> None:
        super().__init__(seat, value, n_actions, context)

    def __str__(self) -> str:
        seat, value, n_actions, context = self.args
        if n_actions == CLASS_WEIGHTS:
            expected = "a weight for each class, all finite and non-negative"
        elif n_actions:
            expected = f"a whole number from 0 to {n_actions - 1}"
        else:
            expected = "a finite number"
        if value is None:
            actual = "nothing"
        elif isinstance(value, float):
            actual = f"{value:.15g}"
        else:
            actual = repr(value)
        return f"{format_seat_name(seat)} gave {actual} {context}, but it must be {expected}"


@kernel(inline=True)
def _is_valid_action(action: float, n_actions: int) -> bool:
    """Return whether `action` is an integer below `n_actions`, a class weight, or finite if that is 0."""
    if n_actions == 0:
        return np.isfinite(action)
    if n_actions == CLASS_WEIGHTS:
        return (action >= 0) & (action < 1e100)
    return (action >= 0) & (action < n_actions) & (action == np.floor(action))


@kernel()
def find_invalid_action(actions: np.ndarray, n_actions: int) -> int:
    """Return the flat index of the first of `actions` that is invalid for `n_actions`, or -1 if none is."""
    flat_actions = actions.reshape(actions.size)
    invalid_count = 0
    for i in range(len(flat_actions)):  # A counting loop vectorizes, whereas an early exit does not.
        invalid_count += not _is_valid_action(flat_actions[i], n_actions)
    if invalid_count:
        for i in range(len(flat_actions)):
            if not _is_valid_action(flat_actions[i], n_actions):
                return i
    return -1


def call_learn(seat: int, agent: Any, X: Any, y: Any, t: CallContext) -> None:
    """Call `agent.learn(X, y)` in round `t`, or with the seed set if `t` is None."""
    try:
        agent.learn(X, y)
    except Exception as error:
        raise make_learn_error(seat, agent, t, error) from error


def call_predict(seat: int, agent: Any, X: Any, t: CallContext) -> np.ndarray:
    """Return `agent.predict(X)` as a numeric array of shape `(len(X),)`, without checking its range."""
    try:
        predictions = agent.predict(X)
    except Exception as error:
        raise make_predict_error(seat, agent, t, error) from error
    row_count = count_rows(X)
    if (
        type(predictions) is np.ndarray
        and predictions.shape == (row_count,)
        and predictions.dtype.kind in _NUMERIC_DTYPE_KINDS
    ):
        return predictions
    return validate_predictions(seat, agent, predictions, row_count, t)


def validate_predictions(seat: int, agent: Any, output: Any, n_rows: int, t: CallContext) -> np.ndarray:
    """Convert `output`, the return value of `agent.predict`, to a numeric array of shape `(n_rows,)`.

    Raises:
        AgentError: If the conversion to an array raises an exception.
        ValueError: If `output` is not numeric, or its shape is neither `(n_rows,)` nor `(n_rows, 1)`.
    """
    try:
        predictions = np.asarray(output)
        if predictions.dtype == object and all(hasattr(value, "__float__") for value in predictions.flat):
            predictions = predictions.astype(np.float64)
    except Exception as error:
        raise make_predict_error(seat, agent, t, error) from error
    if predictions.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        problem = f"{predictions.ravel()[:1].tolist()}, which are not numbers,"
        remedy = ": return numeric targets as learn receives them, with a class as its index in data.classes"
    elif predictions.shape in ((n_rows,), (n_rows, 1)):
        return predictions.reshape(n_rows)
    else:
        problem = f"shape {predictions.shape}, not {(n_rows,)},"
        remedy = ""
    raise ValueError(
        f"{describe_seat(seat, agent)} returned {problem} from predict {format_context(t)}{remedy}"
    )


def call_generate(seat: int, agent: Any, X: Any, t: CallContext) -> np.ndarray:
    """Return `agent.predict(X)` as an array with one object for each input.

    Raises:
        ValueError: If the result is not a sequence of that length.
    """
    input_count = count_rows(X)
    try:
        outputs = agent.predict(X)
    except Exception as error:
        raise make_predict_error(seat, agent, t, error) from error
    if type(outputs) is list and len(outputs) == input_count:
        return np.fromiter(outputs, object, input_count)
    # Iteration would give the characters of a string, the keys of a mapping or the column names of a frame.
    is_single_object = isinstance(outputs, str | bytes | Mapping | Set) or is_frame(outputs)
    if is_single_object or not hasattr(outputs, "__len__") or getattr(outputs, "ndim", 1) == 0:
        problem = f"an object of type {type(outputs).__name__}"
    elif len(outputs) != input_count:
        problem = f"{len(outputs)} outputs"
    else:
        return np.fromiter(outputs, object, input_count)
    raise ValueError(
        f"{describe_seat(seat, agent)} returned {problem} from predict {format_context(t)}, but it must "
        f"return a list with one output for each input, and there {'are' if input_count > 1 else 'is'} "
        f"{input_count}"
    )


def generate_in_batches(seat: int, agent: Any, data: Any, rows: np.ndarray, t: CallContext) -> np.ndarray:
    """Return the results of `call_generate` for the `rows` of `data`, in batches of limited size."""
    outputs = np.empty(len(rows), object)
    for start in range(0, len(rows), GENERATION_BATCH_SIZE):
        indices = slice(start, start + GENERATION_BATCH_SIZE)
        context = RowContext(t, data, rows[indices])
        outputs[indices] = call_generate(seat, agent, data.get_inputs(context.rows), context)
    return outputs


def make_learn_error(seat: int, agent: Any, t: CallContext, error: Exception) -> AgentError:
    """Return the `AgentError` for an `error` that `agent.learn` raised. `t` is None for the seed set."""
    context = "in learn on its seed set" if t is None else f"in learn {format_context(t)}"
    return make_agent_error(seat, agent, context, error)


def make_predict_error(seat: int, agent: Any, t: CallContext, error: Exception) -> AgentError:
    """Return the `AgentError` for an `error` that `agent.predict` raised."""
    return make_agent_error(seat, agent, f"in predict {format_context(t)}", error)


def call_predict_validated(seat: int, agent: Any, X: Any, n_classes: int, t: CallContext) -> np.ndarray:
    """Return `agent.predict(X)` as a new float64 array of shape `(len(X),)`.

    Raises:
        InvalidActionError: If a prediction is not a label below `n_classes`, or, if `n_classes` is 0,
            is not finite.
    """
    predictions = np.array(call_predict(seat, agent, X, t), np.float64)
    invalid_index = find_invalid_action(predictions, n_classes)
    if invalid_index >= 0:
        raise InvalidActionError(seat, predictions.item(invalid_index), n_classes, format_context(t))
    return predictions


def call_predict_proba(seat: int, agent: Any, X: Any, n_classes: int, t: CallContext) -> np.ndarray:
    """Return `agent.predict_proba(X)` as float64, or the one-hot predictions if there is no such method.

    Raises:
        ValueError: If the shape is not `(len(X), n_classes)`, or a row is not a probability distribution.
    """
    if not hasattr(agent, "predict_proba"):
        labels = call_predict_validated(seat, agent, X, n_classes, t)
        return (labels[:, None] == np.arange(n_classes)).astype(np.float64)
    try:
        probabilities = np.ascontiguousarray(agent.predict_proba(X), np.float64)
    except Exception as error:
        raise make_agent_error(seat, agent, f"in predict_proba {format_context(t)}", error) from error
    expected_shape = (count_rows(X), n_classes)
    if probabilities.shape != expected_shape:
        problem = f"shape {probabilities.shape}, not {expected_shape} with a column for each class,"
    elif (row := _find_invalid_distribution(probabilities)) >= 0:
        problem = f"{probabilities[row].tolist()}, which are negative, not finite or do not sum to 1,"
    else:
        return probabilities
    raise ValueError(
        f"{describe_seat(seat, agent)} returned {problem} from predict_proba {format_context(t)}"
    )


@kernel()
def _find_invalid_distribution(probabilities: np.ndarray) -> int:
    """Return the first row of `probabilities` that has a negative value or does not sum to 1, or -1."""
    for row in range(len(probabilities)):
        total = 0.0
        for probability in probabilities[row]:
            total += probability if probability >= 0 else np.nan
        if not abs(total - 1) <= 1e-3:
            return row
    return -1


def call_recommend(
    seat: int, agent: Any, user: int, n_items: int, t: int | None, method: str = "recommend"
) -> int:
    """Return the item that the `method` of `agent` selects for `user`. `t` is None during evaluation.

    Raises:
        InvalidActionError: If the item is not an integer from 0 to `n_items - 1`.
    """
    try:
        item = getattr(agent, method)(user)
    except Exception as error:
        raise make_agent_error(seat, agent, f"in {method} {format_context(t)}", error) from error
    is_number = type(item) is int or isinstance(item, Real)
    if not (is_number and 0 <= item < n_items and item % 1 == 0):
        raise InvalidActionError(seat, item, n_items, format_context(t))
    return int(item)


def call_learn_click(seat: int, agent: Any, outcome: Sequence[int], t: int) -> None:
    """Call a recommender's `learn` with `outcome`, which is `(user, item, click)`, in round `t`."""
    try:
        agent.learn(*outcome)
    except Exception as error:
        raise make_agent_error(seat, agent, f"in learn at round {t}", error) from error


def format_context(t: CallContext) -> str:
    """Return the phrase for the context `t` in an error message, such as "at round 3"."""
    if isinstance(t, RowContext):
        row_ids = t.data.row_ids[t.rows].tolist()
        noun = "row ID" if len(row_ids) == 1 else "row IDs"
        return f"{format_context(t.t)} ({noun} {format_values(row_ids, _MAX_LISTED_ROW_IDS)})"
    if t is None:
        return "on held-out users"
    return t if isinstance(t, str) else f"at round {t}"
