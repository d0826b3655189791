"""The forecaster that achieves a goal."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from compete_env._core.checks import check_int
from compete_env.cover.exact import SequenceTable
from compete_env.cover.goals import Goal, validate_goal
from compete_env.cover.playout import PlayoutSolver
from compete_env.cover.sequences import validate_labels, validate_sizes

Seed = int | np.random.Generator | None


class Solver(Protocol):
    """An algorithm that computes a forecaster's slack and probabilities from validated arguments."""

    @property
    def slack(self) -> float: ...

    def compute_probabilities(self, past: np.ndarray) -> np.ndarray: ...


class Forecaster:
    """A forecaster whose expected mistake rate on each label sequence y is at most `phi(y) + slack`.

    The forecaster sees the labels one at a time, and gives a distribution from which to draw a guess for the
    next one. For a stable `phi`, the bound holds with equality. Without `playouts`, the forecaster is
    minimax for any goal, whether it is stable or not.

    Args:
        phi: The goal. It is a function from one complete sequence, a read-only int64 array, to a finite
            number. A goal from `cover.batched` is evaluated much faster.
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2. The labels are 0 to `n_labels - 1`.
        playouts: None solves the game exactly, for up to `2**22` sequences. That is a horizon of 22 with 2
            labels, 13 with 3 labels, and 6 with 10 labels. An integer averages each forecast over that many
            random continuations of the sequence, which works for any horizon but requires a stable `phi`.
            One playout suffices for the guarantee, and more only reduce the variance of `probabilities`.
        seed: The seed or the NumPy generator for the random continuations.

    Raises:
        TooLargeError: If `playouts` is None and there are more than `2**22` sequences.
        ValueError: If an argument is out of range, or `phi` does not return a finite number.

    Example:
        >>> import compete_env as ce
        >>> goal = ce.cover.nearest([[0, 0, 0], [1, 1, 1]])
        >>> forecaster = ce.cover.Forecaster(goal, horizon=3, n_labels=2)
        >>> forecaster.probabilities([1]).round(2).tolist()
        [0.25, 0.75]
        >>> round(forecaster.slack, 2), round(forecaster.mistake_rate([1, 1, 1]), 2)
        (0.25, 0.25)
    """

    def __init__(
        self, phi: Goal, horizon: int, n_labels: int, *, playouts: int | None = None, seed: Seed = None
    ) -> None:
        self.phi = validate_goal(phi)
        self.horizon, self.n_labels = validate_sizes(horizon, n_labels)
        self.playouts = None if playouts is None else check_int("playouts", playouts, 1)
        if self.playouts is None:
            self._solver = self._create_exact_solver()
        else:
            self._solver = self._create_playout_solver(self.playouts, np.random.default_rng(seed))

    def _create_exact_solver(self) -> Solver:
        return SequenceTable(self.phi, self.horizon, self.n_labels)

    def _create_playout_solver(self, playouts: int, rng: np.random.Generator) -> Solver:
        return PlayoutSolver(self.phi, self.horizon, self.n_labels, playouts, rng)

    @property
    def slack(self) -> float:
        """The smallest constant c for which the goal `phi + c` is achievable.

        It is negative if `phi` allows more mistakes than necessary. With playouts, it is an estimate from
        10,000 random sequences, or for `cover.best_constant` a proven upper bound.
        """
        return self._solver.slack

    def probabilities(self, past: ArrayLike) -> np.ndarray:
        """Return the distribution from which to draw the guess for the next label.

        Args:
            past: The observed labels, oldest first. There must be fewer than `horizon` of them.

        Returns:
            The probability of each label, as an array of shape `(n_labels,)`.

        Raises:
            ValueError: If a label is out of range, `past` is too long, or a playout finds that `phi` is not
                stable. In the last case, the message names the sequence and the position.
        """
        labels = validate_labels("past", past, self.n_labels)
        if len(labels) >= self.horizon:
            raise ValueError(f"past must have fewer than horizon={self.horizon} labels, got {len(labels)}")
        return self._solver.compute_probabilities(labels)

    def mistake_rate(self, labels: ArrayLike) -> float:
        """Compute the expected fraction of mistakes on a sequence.

        Args:
            labels: A complete sequence of `horizon` labels.

        Returns:
            The mean probability of a wrong guess. With playouts, it is an unbiased estimate.

        Raises:
            ValueError: If `labels` has the wrong length, a label is out of range, or a playout finds that
                `phi` is not stable.
        """
        labels = validate_labels("labels", labels, self.n_labels)
        if len(labels) != self.horizon:
            raise ValueError(f"labels must have length horizon={self.horizon}, got {len(labels)}")
        accuracies = [
            self._solver.compute_probabilities(labels[:step])[label] for step, label in enumerate(labels)
        ]
        return 1 - float(np.mean(accuracies))

    def __repr__(self) -> str:
        return f"<Forecaster horizon={self.horizon} n_labels={self.n_labels} playouts={self.playouts}>"
