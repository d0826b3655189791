"""The agent protocols, their optional capabilities, and the names of agents in error messages."""

from typing import Any, Protocol

import numpy as np

from compete_env._core.copying import deep_copy
from compete_env.data import Task


class Predictor(Protocol):
    """The protocol of an agent in the prediction market: any object with `learn` and `predict`.

    An agent need not inherit from this class. The arrays that it receives are its own copies, which it may
    keep or modify. `check_agent` tests an implementation. The market also uses these optional members:

    - `reset(task, rng)` is called once, before any other method. `task` is the market's `Task`. `rng` is
      the seat's NumPy generator, and the agent must draw all its random numbers from it. Raise `ValueError`
      to reject a task.
    - `predict_proba(X)` returns class probabilities, with shape `(n_rows, n_classes)`. The rules
      `quality="brier"` and `quality="log"` score them, and `pure_predict` and `patience` must then hold for
      this method too. The strategy environment computes confidence and entropy from them.
    - `pure_predict = True` declares that `predict` has no side effects, and that a row gets the same
      prediction in every batch. The market then predicts for many future users in one call, and calls
      `predict` again only after `learn`. Otherwise it calls `predict` on one user in every round.
    - `patience`, for an agent with `pure_predict`, is the number of further training rows before its
      predictions can change. The market reuses its predictions until then. It may pass those rows in one
      call of `learn`, which must have the same effect as passing them one at a time.
    - `unlearn(X, y)` forgets these samples. `Competition.delete_training_rows` calls it instead of
      rebuilding the agent.

    A subclass does not inherit a declaration about a method that it overrides. Overriding `predict` cancels
    `pure_predict` and `patience`, and overriding `learn` cancels `patience` and `unlearn`. The same applies
    to a wrapper that forwards attributes through `__getattr__`. Declare these members again if they still
    hold.

    Example:
        >>> import compete_env as ce
        >>> import numpy as np
        >>> class Majority:
        ...     pure_predict = True
        ...
        ...     def reset(self, task, rng):
        ...         self.counts = np.zeros(task.n_classes)
        ...
        ...     def learn(self, X, y):
        ...         np.add.at(self.counts, y, 1)
        ...
        ...     def predict(self, X):
        ...         return np.full(len(X), self.counts.argmax())
        >>> len(ce.compete("blobs", [Majority()] * 2, rounds=50, seed=0).winners)
        50
    """

    def learn(self, X: np.ndarray, y: np.ndarray) -> Any:
        """Train on new samples. Earlier samples are not passed again.

        The first call passes the seed set, unless it is empty. Each later call passes one row, or several
        if the agent declares `patience`.

        Args:
            X: The inputs: a float32 array of shape `(n_rows, n_features)`, or a batch of raw inputs in the
                form that `Dataset` describes.
            y: The target of each row. It is an int64 array of labels from 0 for classification, a float32
                array for regression, and a list for generation.

        Returns:
            Anything. The market ignores the value.
        """

    def predict(self, X: np.ndarray) -> Any:
        """Predict the target of each row.

        Args:
            X: The inputs, in the same form as for `learn`.

        Returns:
            A label or a finite number for each row, with shape `(n_rows,)` or `(n_rows, 1)`. For generation,
            a sequence with one output for each row.
        """


class Recommender(Protocol):
    """The protocol of an agent in the recommender market: any object with `recommend` and `learn`.

    An agent need not inherit from this class. Users and items are integers from 0. The market also uses
    these optional members:

    - `reset(task, rng)` is called once, before any other method, as for a `Predictor`. The sizes are
      `task.n_users` and `task.n_items`.
    - `best_item(user)` returns the item that the agent rates highest, without exploring and without side
      effects. Population quality is computed from it, or else from `recommend` on a copy of the agent. A
      subclass or a wrapper that overrides `recommend` does not inherit `best_item`.

    Example:
        >>> import compete_env as ce
        >>> import numpy as np
        >>> class Bestseller:
        ...     def reset(self, task, rng):
        ...         self.scores = np.zeros(task.n_items)
        ...
        ...     def recommend(self, user):
        ...         return int(self.scores.argmax())
        ...
        ...     def learn(self, user, item, click):
        ...         self.scores[item] += click - 0.5
        >>> len(ce.compete(ce.Preferences.low_rank(), [Bestseller()] * 2, rounds=50, seed=0).winners)
        50
    """

    def recommend(self, user: int) -> int:
        """Select an item for a user.

        Args:
            user: The user's index.

        Returns:
            The index of the item to show.
        """

    def learn(self, user: int, item: int, click: int) -> Any:
        """Train on the outcome of one recommendation.

        Args:
            user: The user's index.
            item: The index of the item that was shown.
            click: 1 if the user clicked, otherwise 0.

        Returns:
            Anything. The market ignores the value.
        """


class AgentError(RuntimeError):
    """An agent raised an exception in a market.

    The message names the seat, the method and the round. The original exception is `__cause__`.
    """


def format_seat_name(seat: int) -> str:
    """Return the name of the seat with index `seat`, as used in environments, tables and errors."""
    return f"agent_{seat}"


def get_agent_name(agent: Any) -> str:
    """Return the class name of `agent`, or of `agent.model` if it is an adapter."""
    return type(agent.model if getattr(agent, "is_adapter", False) else agent).__name__


def describe_seat(seat: int, agent: Any) -> str:
    """Return the names of `seat` and `agent` for an error message, such as "agent_0 (KNN)"."""
    return f"{format_seat_name(seat)} ({get_agent_name(agent)})"


def make_agent_error(seat: int, agent: Any, context: str, error: Exception) -> AgentError:
    """Return the `AgentError` for an `error` of the `agent` in `seat`. `context` describes the call."""
    return AgentError(f"{describe_seat(seat, agent)} raised {type(error).__name__} {context}: {error}")


def check_task_kind(agent: Any, task: Task, *kinds: str) -> None:
    """Raise a ValueError that names `agent` unless `task.kind` is one of `kinds`."""
    if task.kind not in kinds:
        raise ValueError(f"{get_agent_name(agent)} does {' and '.join(kinds)}, but the task is {task.kind}")


def is_learner(player: Any) -> bool:
    """Return whether `player` has the methods of a `Predictor` or of a `Recommender`."""
    return hasattr(player, "learn") and (hasattr(player, "predict") or hasattr(player, "recommend"))


def is_policy(player: Any) -> bool:
    """Return whether `player`, a class or an instance, has an `act` method and is not a learner.

    The method is looked up on the class, because an instance attribute `act` may be an activation function.
    """
    player_class = player if isinstance(player, type) else type(player)
    return callable(getattr(player_class, "act", None)) and not is_learner(player)


def clone_agent(agent: Any, remedy: str) -> Any:
    """Return a deep copy of `agent`.

    Raises:
        TypeError: If it cannot be copied. The message names the agent and ends with `remedy`.
    """
    try:
        return deep_copy(agent)
    except TypeError as error:
        raise TypeError(f"{get_agent_name(agent)} cannot be copied ({error}): {remedy}") from error


def declares_capability(agent: Any, capability: str, *methods: str) -> bool:
    """Return whether an agent has an optional member that is still valid for the methods it describes.

    An inherited member is invalid if a subclass or the instance overrides one of the methods. A wrapper
    that delegates through `__getattr__` has its inner agent's member only if it also delegates the methods.

    Args:
        agent: The agent to inspect.
        capability: The name of the optional member, such as "pure_predict".
        *methods: The names of the methods that the member describes, such as "predict".
    """
    if not hasattr(agent, capability):
        return False
    instance_attributes = getattr(agent, "__dict__", {})
    is_overridden = any(method in instance_attributes for method in methods)
    for base in type(agent).__mro__:
        if capability in vars(base):
            return not is_overridden
        is_overridden |= any(method in vars(base) for method in methods)
    if capability in instance_attributes:
        return True
    # The member comes from `__getattr__`, so find the object to which each method is bound.
    receivers = [getattr(getattr(agent, method, None), "__self__", agent) for method in methods]
    inner_agent = receivers[0]
    is_delegated = inner_agent is not agent and all(receiver is inner_agent for receiver in receivers)
    return is_delegated and not is_overridden and declares_capability(inner_agent, capability, *methods)


def get_prediction_methods(agent: Any, for_probabilities: bool) -> tuple[str, ...]:
    """Return "predict", and also "predict_proba" if `for_probabilities` is set and `agent` has it."""
    if for_probabilities and hasattr(agent, "predict_proba"):
        return ("predict", "predict_proba")
    return ("predict",)


def has_pure_predict(agent: Any, for_probabilities: bool = False) -> bool:
    """Return whether `agent` declares `pure_predict`, which permits predicting for future users.

    If `for_probabilities` is set, the declaration must be valid for `predict_proba` too.
    """
    methods = get_prediction_methods(agent, for_probabilities)
    return declares_capability(agent, "pure_predict", *methods) and bool(agent.pure_predict)


def can_unlearn(agent: Any) -> bool:
    """Return whether `agent` has a method `unlearn(X, y)` that is valid for its `learn`."""
    return declares_capability(agent, "unlearn", "learn") and callable(agent.unlearn)


def declares_patience(agent: Any, for_probabilities: bool) -> bool:
    """Return whether `agent` declares `patience`, which counts only if it also has `pure_predict`."""
    return declares_capability(agent, "patience", "learn", *get_prediction_methods(agent, for_probabilities))
