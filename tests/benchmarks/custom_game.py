"""Compare the built-in pricing game with one written in NumPy: python tests/benchmarks/custom_game.py.

It prints the median ratio of their steps per CPU second over alternating episodes, and exits with 1 if a
ratio at 1,024 markets is under the target.
"""

import sys
import time
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

import compete_env as ce

ROUNDS = 200
REPEATS = 15
TARGET_RATIO = 0.7


class NumPyPricing(ce.Game):
    """The default pricing game, on the public interface only."""

    action_space = Discrete(11)
    default_settings: ClassVar = {"alpha": 8, "outside_option": 0}
    terminates = True

    def __init__(self, n_agents=2):
        self.observation_space = Box(0, 1, (6 + n_agents,))
        self.cyclic_seats = (np.arange(n_agents)[:, None] + np.arange(n_agents)) % n_agents

    def reset(self, markets):
        self.prices = np.ones(markets.shape)
        self.max_sample_count = markets.sample_count + markets.rounds

    def observe(self, markets):
        fields = [
            markets.confidence,
            markets.entropy,
            markets.novelty,
            markets.sample_count / self.max_sample_count,
            markets.recent_share,
            np.full(markets.shape, 1 - markets.round / markets.rounds),
        ]
        return np.concatenate([np.stack(fields, axis=-1), self.prices[:, self.cyclic_seats]], axis=-1)

    def step(self, markets, actions):
        self.prices = actions / 10
        return markets.run_round(prices=self.prices).profit


def time_episode(envs, actions, seed):
    """Return the CPU seconds of one episode of `envs`, and the result of its last step."""
    start = time.process_time()
    envs.reset(seed=seed)
    for step_actions in actions:
        result = envs.step(step_actions)
    return time.process_time() - start, result


def compare_games(env_id, market_count, **settings):
    """Print and return the speed of `env_id` relative to the built-in game, whose results it must have."""
    vectors = [ce.vector_env(id, market_count, **settings) for id in ("compete_env/Pricing-v0", env_id)]
    actions = np.random.default_rng(0).integers(11, size=(ROUNDS, market_count, vectors[0].n_agents))
    seconds = []
    for seed in range(REPEATS):
        times, (expected, actual) = zip(*(time_episode(envs, actions, seed) for envs in vectors))
        np.testing.assert_array_equal(actual[4]["final_obs"], expected[4]["final_obs"])
        np.testing.assert_array_equal(
            actual[4]["statistics"]["rewards"], expected[4]["statistics"]["rewards"]
        )
        seconds.append(times)
    built_in_rate, custom_rate = ROUNDS * market_count / np.median(seconds, axis=0)
    ratio = np.median([built_in / custom for built_in, custom in seconds])
    print(
        f"{market_count:5,} markets of {vectors[0].n_agents} seats: built-in {built_in_rate:11,.0f} steps/s, "
        f"NumPy {custom_rate:11,.0f} steps/s, ratio {ratio:.2f}"
    )
    return ratio


def main():
    env_id = ce.register_game("NumPyPricing-v0", NumPyPricing)
    compare_games(env_id, 1)
    compare_games(env_id, 64)
    ratios = [compare_games(env_id, 1024, n_agents=n_agents) for n_agents in (2, 4)]
    sys.exit(int(min(ratios) < TARGET_RATIO))


if __name__ == "__main__":
    main()
