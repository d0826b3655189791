"""Games on the public interface, and a function that registers one for the duration of the process."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import compete_env as ce


def register(game_class):
    return ce.register_game(f"tests/{game_class.__name__}-v0", game_class)


class DataPurchase(ce.Game):
    action_space = MultiDiscrete([11, 2])
    observation_space = Box(0, 1, (3,))

    def __init__(self, fee=0.1):
        self.fee = fee

    def observe(self, markets):
        return np.stack([markets.confidence, markets.novelty, markets.recent_share], axis=-1)

    def step(self, markets, actions):
        outcome = markets.run_round(prices=actions[..., 0] / 10)
        buys = (actions[..., 1] == 1) & ~outcome.won
        markets.deliver_sample(buys)
        return outcome.profit - self.fee * buys


class Closures(ce.Game):
    """Three users in each step, random rents, and firms that close. It updates its arrays in place."""

    action_space = Discrete(4)
    observation_space = Box(-np.inf, np.inf, (2,))
    terminates = True

    def reset(self, markets):
        self.cash = np.ones(markets.shape)

    def observe(self, markets):
        return np.stack([self.cash, markets.sample_count], axis=-1)

    def get_action_masks(self, markets):
        return (self.cash > 0)[..., None] | (np.arange(4) == 0)

    def get_state(self, markets):
        return self.cash

    def step(self, markets, actions):
        rewards = -markets.draw_uniform() * (self.cash > 0)
        for _ in range(3):
            rewards += markets.run_round(prices=actions / 6, active=actions > 0).profit
        self.cash += rewards
        return rewards


class TwoPhases(ce.Game):
    """Every second step runs no round, and only stores a continuous price."""

    action_space = Box(0, 1, (2,))
    observation_space = Box(0, 1, (1,))

    def reset(self, markets):
        self.prices = None

    def observe(self, markets):
        return markets.draw_uniform()[..., None]

    def step(self, markets, actions):
        if self.prices is None:
            self.prices = actions[..., 0]
            return -actions[..., 1]
        prices, self.prices = self.prices, None
        return markets.run_round(prices).profit


def create_scripted_env(step, **settings):
    """Return a reset vector of 4 markets whose game has the rewards `step(markets)`, or 0 for None."""

    class Scripted(ce.Game):
        action_space = Discrete(1)
        observation_space = Box(0, 1, (1,))

        def observe(self, markets):
            return np.zeros((*markets.shape, 1))

        def step(self, markets, actions):
            rewards = step(markets)
            return np.zeros(markets.shape) if rewards is None else rewards

    envs = ce.vector_env(register(Scripted), 4, **settings)
    envs.reset(seed=0)
    return envs


def run_steps(envs, step_count):
    """Return the rewards of `step_count` steps of `envs` with action 0."""
    return np.array([envs.step(np.zeros((envs.num_envs, envs.n_players)))[1] for _ in range(step_count)])
