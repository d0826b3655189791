"""An agent with a mistake bound that holds for every label sequence."""

from functools import partial

import numpy as np

from compete_env._core.checks import check_int
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.protocols import check_task_kind
from compete_env.cover import Forecaster, Goal, TooLargeError, best_constant
from compete_env.cover.goals import validate_goal
from compete_env.cover.sequences import validate_labels
from compete_env.data import Task


class CoverAgent(BuiltInAgent):
    """A predictor that draws each label from Cover's forecaster, with the market's rounds as the horizon.

    It ignores the features, and also the seed set, which is not part of the users' sequence. After the last
    round it keeps that round's forecast. It supports only classification, and cannot be wrapped in
    `Trained`.

    With `feedback="all"`, its expected fraction of mistakes on any sequence y that is fixed in advance is at
    most `phi(y) + forecaster.slack`. With other feedback, it forecasts the labels that it receives as if
    they were the whole sequence, and there is no guarantee for the other users.

    Args:
        phi: The goal, as for `cover.Forecaster`. The default is the mistake rate of the best constant label.
        playouts: The number of random continuations for each forecast. By default, the game is solved
            exactly if it is small enough, and otherwise with one playout, which requires a stable `phi`.

    Attributes:
        forecaster: The `cover.Forecaster` in use, once `reset` has been called.

    Raises:
        ValueError: If `phi` is not callable, or `playouts` is not a positive integer.

    Example:
        >>> import compete_env as ce
        >>> data = ce.label_sequence([1] * 8 + [0] * 2)
        >>> result = ce.compete(data, [ce.CoverAgent()] * 2, feedback="all", seed_size=0, seed=0)
        >>> round(result.agents[0].forecaster.slack, 3)
        0.123
    """

    forecaster: Forecaster

    def __init__(self, phi: Goal | None = None, *, playouts: int | None = None) -> None:
        self.phi = None if phi is None else validate_goal(phi)
        self.playouts = None if playouts is None else check_int("playouts", playouts, 1)

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Create the forecaster, and discard the observed labels.

        Args:
            task: The task. Its `rounds` is the horizon, and its `n_classes` is the number of labels.
            rng: The generator for the guesses and the playouts.

        Raises:
            ValueError: If `task.kind` is not "classification".
        """
        check_task_kind(self, task, "classification")
        create_forecaster = best_constant if self.phi is None else partial(Forecaster, self.phi)
        try:
            self.forecaster = create_forecaster(task.rounds, task.n_classes, playouts=self.playouts, seed=rng)
        except TooLargeError:
            self.forecaster = create_forecaster(task.rounds, task.n_classes, playouts=1, seed=rng)
        self._rng = rng
        self._is_seed_set_pending = task.seed_size > 0
        self._labels = np.zeros(task.rounds - 1, np.int64)
        self._label_count = 0

    def learn(self, X: np.ndarray, y: np.ndarray) -> None:
        """Append labels to the observed sequence, unless they are the seed set.

        Args:
            X: The inputs, which are ignored.
            y: The new labels, oldest first.

        Raises:
            ValueError: If a label is out of range, or `reset` has not been called.
        """
        self._check_is_reset()
        if self._is_seed_set_pending:
            self._is_seed_set_pending = False
            return
        remaining_capacity = len(self._labels) - self._label_count
        labels = validate_labels("y", y, self.forecaster.n_labels)[:remaining_capacity]
        self._labels[self._label_count : self._label_count + len(labels)] = labels
        self._label_count += len(labels)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Guess the next label.

        Args:
            X: The inputs. Only their number is used.

        Returns:
            One independent draw from the current forecast for each row.

        Raises:
            ValueError: If `reset` has not been called, or a playout finds that `phi` is not stable.
        """
        self._check_is_reset()
        probabilities = self.forecaster.probabilities(self._labels[: self._label_count])
        return self._rng.choice(len(probabilities), size=len(X), p=probabilities)

    def _has_learned(self) -> bool:
        return getattr(self, "_label_count", 0) > 0

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        raise ValueError(
            "CoverAgent cannot be wrapped in Trained, because its guarantee covers one complete sequence: "
            "pass a new CoverAgent"
        )

    def _check_is_reset(self) -> None:
        """Raise ValueError if `reset` has not been called."""
        if not hasattr(self, "forecaster"):
            raise ValueError("CoverAgent has no horizon yet: call reset(task, rng) first, as compete does")

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name in ("phi", "playouts") if (value := getattr(self, name)))
        return f"CoverAgent({', '.join(arguments)})"
