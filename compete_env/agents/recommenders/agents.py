"""The built-in recommenders, which count impressions and clicks for each user-item pair."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from compete_env._core.checks import (
    allow_none,
    check_float,
    check_int,
    check_memory,
    check_nonnegative,
    check_option,
)
from compete_env._core.jit import cache_dispatch
from compete_env._core.random import draw_key
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.batch import BatchContext, LearnerBatch
from compete_env.agents.protocols import check_task_kind
from compete_env.agents.recommenders.batch import StackedRecommenderBatch
from compete_env.agents.recommenders.factorization import find_best_item
from compete_env.agents.recommenders.stack import SETTINGS, Stack, learn_click, recommend_item
from compete_env.data import Task

_DEFAULT_PENALTIES = {"sgd": 1e-4, "als": 1.0}
_recommend_item = cache_dispatch(recommend_item)
_learn_click = cache_dispatch(learn_click)


class _CountingRecommender(BuiltInAgent):
    """The base class of recommenders whose state is a `Stack` of one agent."""

    _task_kinds = ("recommendation",)
    _stack: Stack

    def recommend(self, user: int) -> int:
        """Select an item for a user.

        Args:
            user: The user's index.

        Returns:
            The index of the item to show.

        Raises:
            RuntimeError: If `reset` has not been called.
        """
        user = self._validate_index("user", user)
        return _recommend_item(self._stack, 0, 0, user)

    def learn(self, user: int, item: int, click: int) -> None:
        """Update the model with the outcome of one recommendation.

        Args:
            user: The user's index.
            item: The index of the item that was shown.
            click: 1 if the user clicked, otherwise 0.

        Raises:
            ValueError: If `click` is not 0 or 1, or an index is out of range.
            RuntimeError: If `reset` has not been called.
        """
        if click not in (0, 1):
            raise ValueError(f"click must be 0 or 1, got {click!r}")
        user = self._validate_index("user", user)
        item = self._validate_index("item", item)
        _learn_click(self._stack, 0, 0, user, item, int(click))

    @staticmethod
    def create_batches(context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
        """Return a compiled batch for `seats`, except those that are `Trained` and must skip free users.

        :meta private:
        """
        seats = [seat for seat in seats if context.t >= 0 or not context.is_trained(seat)]
        return [StackedRecommenderBatch(context, seats)] if seats else []

    def _has_learned(self) -> bool:
        return "_stack" in vars(self) and bool(self._stack.click_counts.any())

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        check_task_kind(self, task, *self._task_kinds)
        if "_stack" not in vars(self):
            self.reset(task, rng)  # type: ignore[attr-defined]
        elif (self._sizes["user"], self._sizes["item"]) != (task.n_users, task.n_items):
            raise ValueError(
                f"the agent was trained on {self._sizes['user']:,} users and {self._sizes['item']:,} items, "
                f"but the task has n_users={task.n_users} and n_items={task.n_items}"
            )
        self._reseed(rng)

    def _reseed(self, rng: np.random.Generator) -> None:
        if "_stack" in vars(self):
            self._stack.settings["key"] = draw_key(rng)

    def _reset_stack(self, task: Task, rng: np.random.Generator, n_factors: int, **fields: float) -> None:
        """Allocate untrained state for `task`, with `n_factors` factor values and the `SETTINGS` `fields`."""
        check_task_kind(self, task, *self._task_kinds)
        description = f"{task.n_agents:,} recommenders of {task.n_users:,} users by {task.n_items:,} items"
        check_memory(description, 8 * task.n_agents * (task.n_users * task.n_items + n_factors))
        settings = np.zeros((1, 1), SETTINGS)
        settings["epsilon"] = 1.0
        for name, value in fields.items():
            settings[name] = value
        # The scratch space holds the normal equations of ALS, or a bandit's score for each item.
        rank = int(fields.get("rank", 0))
        scratch_size = rank * (rank + 1) if rank else task.n_items
        self._stack = Stack(
            settings=settings,
            click_counts=np.zeros((1, 1, task.n_users, task.n_items, 2), np.int32),
            factors=np.zeros((1, 1, n_factors)),
            scratch=np.zeros((1, scratch_size)),
        )
        self._sizes = {"user": task.n_users, "item": task.n_items}
        settings["key"] = self._draw_initial_states([rng], self._stack.factors[0])

    def _draw_initial_states(self, rngs: list[np.random.Generator], factors: np.ndarray) -> list[int]:
        """Draw all the state that differs between untrained agents with this agent's parameters.

        Args:
            rngs: One generator per agent.
            factors: The output array, with one row of initial factors per agent.

        Returns:
            The key of each agent's random stream.
        """
        return [draw_key(rng) for rng in rngs]

    def _validate_index(self, name: str, value: Any) -> int:
        """Return `value` as a valid index of `name`, "user" or "item". Kernels do not check bounds."""
        if not hasattr(self, "_stack"):
            raise RuntimeError(
                f"call {type(self).__name__}.reset(task, rng) first; env.task is an environment's task"
            )
        size = self._sizes[name]
        if type(value) is int and 0 <= value < size:
            return value
        return check_int(name, value, 0, size - 1)


@dataclass(eq=False)
class MatrixFactorization(_CountingRecommender):
    """An epsilon-greedy recommender that fits low-rank factors to the click rates of user-item pairs.

    It shows the item with the highest estimated click rate, or with a decaying probability a random item.
    It stores 8 bytes for each pair of a user and an item. Its arguments cannot be changed once it has
    learned.

    Args:
        rank: The number of latent factors for each user and each item, from 1 to 1,000.
        lr: The learning rate of the "sgd" solver.
        penalty: The weight of the factors' squared norm. The default is 1e-4 for "sgd" and 1 for "als",
            which requires at least 1e-9.
        decay: The exponent of exploration. After n recommendations, the probability of a random item is
            `n ** -decay`.
        solver: The update after each impression. "sgd" is Algorithm 2 of Ginart et al. (2021) with its sign
            corrected. It takes one gradient step on the user's factors and one on the item's, toward the
            pair's click rate. "als" solves for the user's factors and then for the item's, by ridge
            regression over all their impressions.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> agents = [ce.MatrixFactorization(), ce.MatrixFactorization(solver="als")]
        >>> ce.compete(ce.Preferences.low_rank(), agents, rounds=1000, seed=0).market_share.shape
        (2,)
    """

    rank: int = 4
    lr: float = 0.1
    penalty: float | None = None
    decay: float = 0.3
    solver: Literal["sgd", "als"] = "sgd"

    _checks: ClassVar = {
        "rank": partial(check_int, minimum=1, maximum=1000),
        "solver": partial(check_option, options=("sgd", "als")),
        "lr": check_nonnegative,
        "decay": check_nonnegative,
        "penalty": allow_none(check_nonnegative),
    }
    _structural_parameters = tuple(_checks)

    @property
    def _padded_rank(self) -> int:
        """The length of a stored factor row: `rank` rounded up to a multiple of 4."""
        return self.rank + -self.rank % 4

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Clear the click counts and draw new initial factors.

        Args:
            task: The task, which sets the numbers of users and items.
            rng: The generator for the initial factors and the exploration.

        Raises:
            ValueError: If `task.kind` is not "recommendation", or `penalty` is below 1e-9 with "als".
        """
        penalty = _DEFAULT_PENALTIES[self.solver] if self.penalty is None else self.penalty
        uses_als = self.solver == "als"
        if uses_als:
            check_float("penalty", penalty, 1e-9)
        self._reset_stack(
            task,
            rng,
            n_factors=(task.n_users + task.n_items) * self._padded_rank,
            uses_als=uses_als,
            rank=self.rank,
            lr=self.lr,
            decay=self.decay,
            penalty=penalty,
        )

    def _draw_initial_states(self, rngs: list[np.random.Generator], factors: np.ndarray) -> list[int]:
        keys = super()._draw_initial_states(rngs, factors)
        row_count = sum(self._sizes.values())
        uniform_samples = np.empty((len(rngs), row_count, self.rank))
        for rng, agent_samples in zip(rngs, uniform_samples):
            rng.random(out=agent_samples)
        factor_rows = factors[:, : row_count * self._padded_rank].reshape(-1, row_count, self._padded_rank)
        # The scale is 1 at the paper's rank of 4, and keeps the mean initial estimate at any other rank.
        factor_rows[..., : self.rank] = uniform_samples * (2 / self.rank**0.5)
        return keys

    def best_item(self, user: int) -> int:
        """Select an item for a user without exploring.

        Args:
            user: The user's index.

        Returns:
            The index of the item with the highest estimated click rate.
        """
        user = self._validate_index("user", user)
        stack = self._stack
        rank = stack.settings["rank"].item()
        return find_best_item(rank, stack.click_counts[0, 0], stack.factors[0, 0], user)


def _validate_prior(name: str, prior: Any) -> tuple[float, float]:
    """Return `prior`, the value of the parameter `name`, as two floats of at least 0.01."""
    if np.shape(prior) != (2,):
        raise ValueError(f"{name} must be a pair (successes, failures) of Beta parameters, got {prior!r}")
    return check_float(name, prior[0], 0.01), check_float(name, prior[1], 0.01)


@dataclass(eq=False)
class _BetaBandit(_CountingRecommender):
    """The base class of recommenders with an independent Beta posterior for each user-item pair."""

    prior: tuple[float, float] = (1.0, 1.0)

    _checks: ClassVar = {"prior": _validate_prior}
    _structural_parameters = tuple(_checks)

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Reset every posterior to the prior.

        Args:
            task: The task, which sets the numbers of users and items.
            rng: The generator for posterior sampling and tie-breaking.

        Raises:
            ValueError: If `task.kind` is not "recommendation".
        """
        prior_successes, prior_failures = self.prior
        self._reset_stack(
            task,
            rng,
            n_factors=0,
            samples_posterior=isinstance(self, Thompson),
            prior_successes=prior_successes,
            prior_failures=prior_failures,
        )

    def best_item(self, user: int) -> int:
        """Select an item for a user without exploring.

        Args:
            user: The user's index.

        Returns:
            The index of the item with the highest posterior mean. A tie goes to the lowest index.
        """
        user = self._validate_index("user", user)
        impressions, clicks = self._stack.click_counts[0, 0, user].T
        posterior_means = (clicks + self.prior[0]) / (impressions + sum(self.prior))
        return int(np.argmax(posterior_means))


class Thompson(_BetaBandit):
    """A recommender that uses Thompson sampling, with an independent Beta posterior for each user-item pair.

    It draws a click rate from the posterior of each item for the user, and shows the item with the highest
    draw. It stores 8 bytes for each pair of a user and an item.

    Args:
        prior: The parameters `(successes, failures)` of the Beta prior, each at least 0.01. They cannot be
            changed once the agent has learned.

    Raises:
        ValueError: If `prior` is not a pair of valid parameters.
    """


class Greedy(_BetaBandit):
    """A recommender that shows the item with the highest posterior mean, and breaks ties at random.

    It has an independent Beta posterior for each pair of a user and an item, and stores 8 bytes for each
    pair.

    Args:
        prior: The parameters `(successes, failures)` of the Beta prior, each at least 0.01. They cannot be
            changed once the agent has learned.

    Raises:
        ValueError: If `prior` is not a pair of valid parameters.
    """
