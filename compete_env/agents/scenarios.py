"""Deterministic single-agent scenarios, which `check_agent` runs with variations and compares."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from compete_env.agents.calls import (
    call_generate,
    call_learn,
    call_learn_click,
    call_predict_validated,
    call_recommend,
)
from compete_env.agents.factory import create_agent
from compete_env.agents.transformed.view import bypass_transforms
from compete_env.data import Dataset, Preferences, Task
from compete_env.data.hashing import hash_objects

_SEED_SIZE = 3
_MAX_PROBE_USERS = 40


class ScenarioResult(NamedTuple):
    """The result of one run of a scenario.

    Attributes:
        agent: The agent after the last round.
        round_outputs: Its prediction or item in each round.
        probe_outputs: Its predictions or items for the probe users, after the last round.
    """

    agent: Any
    round_outputs: np.ndarray
    probe_outputs: np.ndarray


class CheckScenario:
    """A fixed sequence of training rounds, and a fixed set of probe users on which to query the agent.

    Args:
        template: The template from which each run creates its agent.
        data: The population from which the users are sampled.
        rounds: The number of rounds after the seed set.
    """

    task: Task

    def __init__(self, template: Any, data: Any, rounds: int) -> None:
        self.template = template
        self.data = data
        self.rounds = rounds
        self._rng = np.random.default_rng(0)

    def create_agent(self) -> Any:
        """Return a new agent from the template, with the same seed on every call."""
        return create_agent(self.template, 0, self.task, np.random.default_rng(1), self.data)

    def run_round(self, agent: Any, t: int, corrupt_target: bool) -> Any:
        """Query an agent on one round's user, and then train it on that user.

        Args:
            agent: The agent, which is modified.
            t: The round, or -1 for the seed set.
            corrupt_target: Whether to train on an incorrect target or click.

        Returns:
            The agent's prediction or item, or None for the seed set.
        """
        raise NotImplementedError

    def probe(self, agent: Any) -> np.ndarray:
        """Return the predictions or items of `agent` for the probe users."""
        raise NotImplementedError

    def run(
        self, corrupted_rounds: range = range(0), after_round: Callable[[Any], Any] | None = None
    ) -> ScenarioResult:
        """Run a new agent through the seed set and all rounds.

        Args:
            corrupted_rounds: The rounds in which the training target is incorrect. -1 is the seed set.
            after_round: A callback that receives the agent after the seed set and after each round.

        Returns:
            The trained agent and its outputs.
        """
        agent = self.create_agent()
        outputs = []
        for t in range(-1, self.rounds):
            outputs.append(self.run_round(agent, t, corrupt_target=t in corrupted_rounds))
            if after_round:
                after_round(agent)
        return ScenarioResult(agent, np.array(outputs[1:], np.float64), self.probe(agent))


class PredictorScenario(CheckScenario):
    """A scenario whose training rows are sampled from a `Dataset`, and whose probes are its test rows."""

    def __init__(self, template: Any, data: Dataset, rounds: int) -> None:
        super().__init__(template, data, rounds)
        self.task = data.create_task(rounds, seed_size=_SEED_SIZE)
        row_count = _SEED_SIZE + rounds
        self._rows = self._rng.choice(data.n_train, row_count, replace=row_count > data.n_train)
        self._y = data.y[self._rows]
        if data.task == "generation":
            self._corrupted_y = np.roll(self._y, 1)
        elif data.n_classes:
            self._corrupted_y = (self._y + 1) % data.n_classes
        else:
            self._corrupted_y = self._y + 1 + self._y.std()
        self.probe_rows = data.n_train + np.arange(min(data.n_test, _MAX_PROBE_USERS))
        self._all_rows = np.concatenate([self._rows, self.probe_rows])

    def run_round(self, agent: Any, t: int, corrupt_target: bool) -> Any:
        y = self._corrupted_y if corrupt_target else self._y
        indices = slice(_SEED_SIZE) if t < 0 else slice(_SEED_SIZE + t, _SEED_SIZE + t + 1)
        prediction = None if t < 0 else self.predict(agent, self._rows[indices], t)[0]
        agent, data = self.bypass_transforms(agent)
        call_learn(0, agent, *data.get_samples(self._rows[indices], y[indices]), None if t < 0 else t)
        return prediction

    def probe(self, agent: Any) -> np.ndarray:
        return self.predict(agent, self.probe_rows, None)

    def predict(self, agent: Any, rows: np.ndarray, t: int | None) -> np.ndarray:
        """Return the validated predictions of `agent` for `rows` in round `t`, or their hashes."""
        agent, data = self.bypass_transforms(agent)
        if self.task.kind == "generation":
            return hash_objects(call_generate(0, agent, data.get_inputs(rows), t)).astype(np.float64)
        return call_predict_validated(0, agent, data.get_inputs(rows), self.task.n_classes, t)

    def bypass_transforms(self, agent: Any) -> tuple[Any, Dataset]:
        """Return the agent to call for `agent`, and the data set that has its inputs."""
        return bypass_transforms(0, agent, self.data, self._all_rows)


class RecommenderScenario(CheckScenario):
    """A scenario whose users and clicks are sampled from `Preferences`. It has no seed set."""

    def __init__(self, template: Any, data: Preferences, rounds: int) -> None:
        super().__init__(template, data, rounds)
        self.task = Task("recommendation", rounds, n_users=data.n_users, n_items=data.n_items)
        self._click_probabilities = data.matrix
        self._probe_user_count = min(data.n_users, _MAX_PROBE_USERS)
        self._uniform_samples = self._rng.random(rounds)
        self._users = self._rng.integers(self._probe_user_count, size=rounds).tolist()

    def run_round(self, agent: Any, t: int, corrupt_target: bool) -> Any:
        if t < 0:
            return None
        user = self._users[t]
        item = call_recommend(0, agent, user, self.task.n_items, t)
        is_clicked = self._uniform_samples[t] < self._click_probabilities[user, item]
        click = int(not is_clicked if corrupt_target else is_clicked)
        call_learn_click(0, agent, (user, item, click), t)
        return item

    def probe(self, agent: Any) -> np.ndarray:
        return self._query_items(agent, "recommend")

    def probe_best_items(self, agent: Any) -> np.ndarray:
        """Return `agent.best_item(user)` for each probe user."""
        return self._query_items(agent, "best_item")

    def _query_items(self, agent: Any, method: str) -> np.ndarray:
        """Return the item that the `method` of `agent` selects for each probe user."""
        users = range(self._probe_user_count)
        return np.array([call_recommend(0, agent, user, self.task.n_items, None, method) for user in users])
