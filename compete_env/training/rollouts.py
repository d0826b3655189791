"""Collection of training data: a network acts in every controlled seat of a vector, on the CPU."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from compete_env.envs.thread_pool import ThreadPool
from compete_env.envs.vector import MarketVector
from compete_env.training.distributions import create_distribution
from compete_env.training.network import N_CRITIC_OUTPUTS, Network, Parameters

_MIN_ROWS_PER_THREAD = 2048


class Rollout(NamedTuple):
    """Consecutive steps of one episode. Arrays have shape (steps, rows, ...), with a row for each player.

    Attributes:
        masks: The action masks, or None if the game has none.
        samples, log_probabilities: The results of the distribution's `draw_samples`.
        critic_outputs: The critic's outputs, with one more step for the observations after the last action.
        hidden_states: The GRU's state before the first step, by row.
        first_step: The index of the first step in its episode.
        statistics: The episodes' statistics if the last step ended them, and otherwise None.
        is_terminal: Whether the last step terminated the episodes.
    """

    observations: np.ndarray
    masks: np.ndarray | None
    samples: np.ndarray
    log_probabilities: np.ndarray
    rewards: np.ndarray
    critic_outputs: np.ndarray
    hidden_states: np.ndarray
    first_step: int
    statistics: dict[str, np.ndarray] | None
    is_terminal: bool

    def select_rows(self, rows: slice) -> "Rollout":
        """Return a view of the rollout with only `rows`."""
        return self._replace(
            observations=self.observations[:, rows],
            masks=None if self.masks is None else self.masks[:, rows],
            samples=self.samples[:, rows],
            log_probabilities=self.log_probabilities[:, rows],
            rewards=self.rewards[:, rows],
            critic_outputs=self.critic_outputs[:, rows],
            hidden_states=self.hidden_states[rows],
        )


class SeatNetworks(NamedTuple):
    """A network for each player, with the methods of `Network`. The rows must cover whole markets."""

    networks: list[Network]

    def create_hidden_states(self, row_count: int) -> np.ndarray:
        """Return the GRUs' initial states for `row_count` rows."""
        return self.networks[0].create_hidden_states(row_count)

    def compute_outputs(self, observations: np.ndarray, hidden_states: np.ndarray) -> np.ndarray:
        """Return each row's outputs from its player's network, and update `hidden_states` in place."""
        outputs = np.empty((len(observations), len(self.networks[0].output.bias)), np.float32)
        for player, network in enumerate(self.networks):
            rows = slice(player, None, len(self.networks))
            player_states = hidden_states[rows].copy()  # The kernel requires contiguous arrays.
            outputs[rows] = network.compute_outputs(observations[rows], player_states)
            hidden_states[rows] = player_states
        return outputs


def combine_networks(network_parameters: list[Parameters]) -> Network | SeatNetworks:
    """Return the acting network for one set of parameters that all players share, or for one set each."""
    networks = [Network.from_parameters(parameters) for parameters in network_parameters]
    return networks[0] if len(networks) == 1 else SeatNetworks(networks)


class RolloutCollector:
    """Steps a vector with sampled actions. The results do not depend on `n_threads`.

    Args:
        envs: The vector, which is reset from `rng`.
        max_steps: The maximum number of steps in a rollout.
        rng: The source of the episodes and of the actions.
        n_threads: The maximum number of threads that evaluate the network.
    """

    def __init__(self, envs: MarketVector, max_steps: int, rng: np.random.Generator, n_threads: int) -> None:
        self._envs = envs
        self._rng = rng
        self._distribution = create_distribution(envs.single_action_space)
        self._row_count = envs.num_envs * envs.n_players
        shape = (max_steps, self._row_count)
        self._observations = np.empty((*shape, envs.layout.size), np.float32)
        self._masks = (
            np.empty((*shape, self._distribution.n_outputs), bool) if envs.has_action_masks else None
        )
        self._samples = np.empty((*shape, self._distribution.width), np.float32)
        self._log_probabilities = np.empty(shape, np.float32)
        self._rewards = np.empty(shape, np.float32)
        self._critic_outputs = np.empty((max_steps + 1, self._row_count, N_CRITIC_OUTPUTS), np.float32)
        n_threads = max(min(n_threads, self._row_count // _MIN_ROWS_PER_THREAD), 1)
        boundaries = [envs.num_envs * i // n_threads * envs.n_players for i in range(n_threads + 1)]
        self._row_slices = [slice(start, stop) for start, stop in pairwise(boundaries)]
        self._thread_pool = ThreadPool()
        self._next_observations, _ = envs.reset(seed=int(rng.integers(2**62)))
        self._episode_step = 0

    def collect_rollout(self, network: Network | SeatNetworks) -> Rollout:
        """Run `network` for `max_steps` or until the episodes end. The next call overwrites the result."""
        envs = self._envs
        first_step = self._episode_step
        if first_step == 0:
            self._hidden_states = network.create_hidden_states(self._row_count)
        initial_states = self._hidden_states.copy()
        for step in range(len(self._rewards)):
            actions = self._sample_actions(network, step)
            self._next_observations, rewards, terminations, _, infos = envs.step(actions)
            self._rewards[step] = rewards.ravel()
            if "final_obs" in infos:
                break
        n_steps = step + 1
        self._episode_step = 0 if "final_obs" in infos else first_step + n_steps
        # The vector has already reset if the episodes ended, but the bootstrap value is that of their end.
        last_observations = infos.get("final_obs", self._next_observations).reshape(self._row_count, -1)
        last_outputs = network.compute_outputs(last_observations, self._hidden_states.copy())
        self._critic_outputs[n_steps] = last_outputs[:, -N_CRITIC_OUTPUTS:]
        return Rollout(
            observations=self._observations[:n_steps],
            masks=None if self._masks is None else self._masks[:n_steps],
            samples=self._samples[:n_steps],
            log_probabilities=self._log_probabilities[:n_steps],
            rewards=self._rewards[:n_steps],
            critic_outputs=self._critic_outputs[: n_steps + 1],
            hidden_states=initial_states,
            first_step=first_step,
            statistics=infos.get("statistics"),
            is_terminal=bool(terminations.any()),
        )

    def close(self) -> None:
        """Stop the worker threads of the collector and of its vector."""
        self._thread_pool.close()
        self._envs.close()

    def _sample_actions(self, network: Network | SeatNetworks, step: int) -> np.ndarray:
        """Fill the buffers at `step`, and return the actions by market and player."""
        envs = self._envs
        observations = self._next_observations.reshape(self._row_count, -1)
        uniform_samples = self._rng.random(self._row_count)
        if self._masks is not None:
            self._masks[step] = envs.action_masks().reshape(self._row_count, -1)

        def sample_rows(rows: slice) -> None:
            outputs = network.compute_outputs(observations[rows], self._hidden_states[rows])
            masks = None if self._masks is None else self._masks[step, rows]
            samples, log_probabilities = self._distribution.draw_samples(
                outputs, uniform_samples[rows], masks
            )
            self._observations[step, rows] = observations[rows]
            self._samples[step, rows] = samples
            self._log_probabilities[step, rows] = log_probabilities
            self._critic_outputs[step, rows] = outputs[:, -N_CRITIC_OUTPUTS:]

        jobs: list[Callable[[], None]] = [partial(sample_rows, rows) for rows in self._row_slices]
        if len(jobs) == 1:
            jobs[0]()
        else:
            self._thread_pool.run_jobs(jobs)
        actions = self._distribution.decode_samples(self._samples[step])
        return actions.reshape(envs.num_envs, envs.n_players, *actions.shape[1:])
