import numpy as np
import pytest

import compete_env as ce
from compete_env.experiments.reproduce.papers import collusion

BOTH_CORRECT = np.diag([0.0, 1.0])


def test_one_shot_game_and_environment_rewards_match_logit_bertrand():
    nash, cartel = collusion.solve_one_shot_game(BOTH_CORRECT)
    np.testing.assert_allclose([*nash, *cartel], [1.4729, 1.4729, 1.9250, 1.9250], atol=1e-4)
    first_prices, second_prices = np.meshgrid(collusion.PRICES, collusion.PRICES, indexing="ij")
    expected = collusion.compute_profits(BOTH_CORRECT, first_prices.ravel(), second_prices.ravel()).T
    np.testing.assert_allclose(collusion.compute_profit_table(), expected)


def test_profits_from_correctness_distribution_match_environment_rewards():
    envs = collusion.create_envs(ce.load("digits"), collusion.WON_USERS, 8)
    envs.reset(seed=0)
    firms = collusion._create_learners(collusion.compute_profit_table(), 0, 0)
    firms.greedy[0], firms.greedy[1] = 0, 14
    rollout = collusion._collect_rollout(envs, firms, np.random.default_rng(0), exploration=0)
    assert (
        rollout.compute_correctness()[1, 0] > 2 * rollout.compute_correctness()[0, 1]
    )  # the cheaper firm wins more data
    np.testing.assert_allclose(
        rollout.rewards.mean(0),
        collusion.compute_profits(rollout.compute_correctness(), *collusion.PRICES[[0, 14]]),
    )


def test_calvano_reproduces_published_gain_and_convergence_time():
    table = collusion.compute_profit_table()
    runs = [collusion.calvano(table, seed) for seed in range(200)]
    assert np.mean([run["gain"] for run in runs]) == pytest.approx(0.849, abs=3 * 0.112 / 200**0.5)
    assert np.mean([run["periods"] for run in runs]) == pytest.approx(1.9e6, rel=0.15)
