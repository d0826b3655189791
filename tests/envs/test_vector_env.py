"""`vector_env`: equivalence with the PettingZoo environments, threading, action validation and `play`."""

import copy
import gc
import os
import pickle
import threading
import time

import numpy as np
import pettingzoo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markets import (
    CLASSIFICATION_DATA,
    PREFERENCES,
    ConstantPredictor,
    add_outside_option,
    prediction_markets,
    recommendation_rules,
)

import compete_env as ce
from compete_env import baselines

PREDICTION, RECOMMENDATION, STRATEGY, PRICING = ENV_IDS = [
    f"compete_env/{name}-v0" for name in ("Prediction", "Recommendation", "Strategy", "Pricing")
]


@pytest.fixture(autouse=True, scope="module")
def patched_cpu_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 8)
        yield


def sample_actions(envs, rng):
    space = envs.single_action_space
    shape = (envs.num_envs, envs.n_players)
    return rng.random(shape + space.shape) if space.shape else rng.integers(space.n, size=shape)


def assert_vector_matches_pettingzoo_env(env_id, seed, **settings):
    """Compare one market of the first shard and one of the last, across two episode ends."""
    envs = ce.vector_env(env_id, 70, n_threads=1 + seed % 3, max_cycles=50, **settings)
    single_envs = {
        market: pettingzoo.make("parallel", env_id, max_cycles=50, **settings) for market in (1, 69)
    }
    observations, infos = envs.reset(seed=[seed + market for market in range(70)])
    rng = np.random.default_rng(seed)

    def assert_reset_matches(market, reset_result):
        np.testing.assert_array_equal(observations[market], list(reset_result[0].values()))
        for seat, info in enumerate(reset_result[1].values()):
            np.testing.assert_equal({key: infos[key][market, seat] for key in info}, info)

    for market, env in single_envs.items():
        assert_reset_matches(market, env.reset(seed=seed + market))
    for _ in range(125):
        states = envs.state()
        actions = sample_actions(envs, rng)
        observations, *outcome, infos = envs.step(actions)
        for market, env in single_envs.items():
            np.testing.assert_array_equal(states[market], env.state())
            assert envs.state_space.contains(states[market])
            step_result = env.step(dict(zip(env.agents, actions[market])))
            expected_observations, *expected = (list(by_agent.values()) for by_agent in step_result[:4])
            np.testing.assert_equal([array[market] for array in outcome], expected)
            np.testing.assert_array_equal(infos.get("final_obs", observations)[market], expected_observations)
            assert bool(infos) == (not env.agents)
            if infos:
                np.testing.assert_array_equal(infos["final_state"][market], env.state())
                np.testing.assert_equal(
                    {key: array[market] for key, array in infos["statistics"].items()}, env.statistics()
                )
                assert_reset_matches(market, env.reset())
    envs.close()


@given(prediction_markets(), st.integers(0, 1000), st.booleans())
def test_prediction_vector_matches_pettingzoo_env(market, seed, show_seeds):
    data, n_agents, rules = market
    assert_vector_matches_pettingzoo_env(
        PREDICTION, seed, data=data, n_agents=n_agents, show_seeds=show_seeds, **rules
    )


@given(recommendation_rules, st.integers(0, 1000), st.booleans(), st.booleans())
def test_recommendation_vector_matches_pettingzoo_env(rules, seed, use_factory, permute_items):
    preferences = (lambda seed: np.random.default_rng(seed).random((5, 4))) if use_factory else PREFERENCES
    settings = {"preferences": preferences, "permute_items": permute_items}
    assert_vector_matches_pettingzoo_env(RECOMMENDATION, seed, **settings, **rules)


@given(prediction_markets(), st.integers(0, 1000))
def test_strategy_vector_matches_pettingzoo_env(market, seed):
    data, n_agents, rules = market
    assert_vector_matches_pettingzoo_env(
        STRATEGY, seed, data=data, n_agents=n_agents, budget=seed % 2 * 4, **rules
    )


@given(prediction_markets(), st.integers(0, 1000), st.sampled_from([None, [0.1, 0.2, 0.6]]))
def test_pricing_vector_matches_pettingzoo_env(market, seed, prices):
    data, n_agents, rules = market
    rules = add_outside_option({name: value for name, value in rules.items() if name != "price"})
    assert_vector_matches_pettingzoo_env(PRICING, seed, data=data, n_agents=n_agents, prices=prices, **rules)


def test_pricing_vector_with_one_of_learners_matches_pettingzoo_env():
    learner = ce.OneOf([ce.KNN(), ce.Logistic(retrain_every=10)])
    assert_vector_matches_pettingzoo_env(PRICING, 1, data=CLASSIFICATION_DATA, learner=learner)


@pytest.mark.parametrize(
    ("env_id", "rivals"),
    [
        (PREDICTION, [ce.KNN(), ce.MLP(4, retrain_every=5), ce.OneOf([ce.KNN(3), ConstantPredictor(1)])]),
        (RECOMMENDATION, [ce.Thompson(), ce.MatrixFactorization()]),
        (STRATEGY, ce.OneOf([baselines.Random(), baselines.ExploreThenSelect()])),
        (PRICING, baselines.mixed_pricers()),
    ],
)
def test_results_are_independent_of_thread_count_and_copying(env_id, rivals):
    serial, threaded = (ce.vector_env(env_id, 5, rivals=rivals, n_threads=n, max_cycles=20) for n in (1, 4))
    np.testing.assert_equal(serial.reset(seed=3), threaded.reset(seed=3))
    rng = np.random.default_rng(0)
    for t in range(45):
        if t == 5:
            threaded = copy.deepcopy(threaded)
        elif t == 25:
            threaded = pickle.loads(pickle.dumps(threaded))
        actions = sample_actions(serial, rng)
        np.testing.assert_equal(
            [serial.step(actions), serial.action_masks()], [threaded.step(actions), threaded.action_masks()]
        )


def test_worker_threads_exit_on_close_and_garbage_collection():
    def count_worker_threads():
        return sum(thread.name.startswith("compete-env vector") for thread in threading.enumerate())

    def wait_for_workers_to_exit():
        gc.collect()
        for _ in range(500):
            time.sleep(0.01 * bool(count_worker_threads()))

    wait_for_workers_to_exit()
    envs = ce.vector_env(PRICING, 6, n_threads=2, data=CLASSIFICATION_DATA)
    envs.reset()
    assert count_worker_threads() == 1
    envs.close()
    assert count_worker_threads() == 0
    envs.step(np.zeros((6, 2)))
    assert count_worker_threads() == 1
    del envs
    wait_for_workers_to_exit()
    assert count_worker_threads() == 0


class FailingWorkerLearner(ConstantPredictor):
    def learn(self, X, y):
        if len(y) == 1 and threading.current_thread() is not threading.main_thread():
            raise KeyError("worker failure")


def test_worker_exception_propagates_and_aborts_episode():
    envs = ce.vector_env(
        PRICING, 4, n_threads=2, data=CLASSIFICATION_DATA, learner=FailingWorkerLearner(), outside_option=None
    )
    envs.reset(seed=0)
    with pytest.raises(ce.AgentError, match="KeyError in learn at round 0"):
        envs.step(np.zeros((4, 2)))
    with pytest.raises(RuntimeError, match="call reset"):
        envs.step(np.zeros((4, 2)))


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 0], [0, 0], [0, np.nan]], "agent_1 gave nan at round 1 of market 2, but it must be a finite"),
        ([[0, 0], [-np.inf, 0], [0, 0]], "agent_0 gave -inf at round 1 of market 1"),
        ([[0, 0], [0, [1, 2]], [0, 0]], r"agent_1 gave \[1, 2\] at round 1 of market 1"),
        ([[0, 0], [0, 0], [None, 0]], "agent_0 gave nothing at round 1 of market 2"),
        ([[0, "1"], [0, 0], [0, 0]], "agent_1 gave '1' at round 1 of market 0"),
        (np.zeros((3, 2, 2)), r"agent_0 gave \[0.0, 0.0\] at round 1 of market 0"),
        ([[0, 0], [0], [0, 0]], "got 1 seats in market 1: agent_1 has no action"),
        (np.zeros((2, 3)), r"shape \(3, 2\), markets by seats, got .* market 2 has no actions"),
        (np.zeros(6), "there is no market 3"),
    ],
)
def test_invalid_prices_raise_and_leave_vector_unchanged(actions, message, n_threads):
    envs, reference = (
        ce.vector_env(PRICING, 3, n_threads=n_threads, data=CLASSIFICATION_DATA, prices=None)
        for _ in range(2)
    )
    for vector in (envs, reference):
        vector.reset(seed=0)
        vector.step(np.full((3, 2), 0.3))
    with pytest.raises(ValueError, match=message):
        envs.step(actions)
    np.testing.assert_equal(envs.state(), reference.state())
    np.testing.assert_equal(envs.step(np.full((3, 2, 1), 0.2)), reference.step(np.full((3, 2), 0.2)))


def test_action_masks_exclude_unfunded_bids_and_ignored_actions():
    envs = ce.vector_env(STRATEGY, 2, data=CLASSIFICATION_DATA, n_agents=2, budget=ce.PerAgent([1, 0]))
    envs.reset(seed=0)
    envs.step([[2, 1], [1, 1]])
    assert envs.action_masks().tolist() == [[[1, 1, 0], [1, 1, 0]], [[1, 1, 1], [1, 1, 0]]]

    envs = ce.vector_env(RECOMMENDATION, 9, preferences=PREFERENCES)
    chosen = envs.layout.split(envs.reset(seed=0)[0])["chosen"]
    assert envs.action_masks()[..., 0].all()
    assert (envs.action_masks()[..., 1:] == chosen).all()

    envs = ce.vector_env(PRICING, 2, data=CLASSIFICATION_DATA, prices=None)
    envs.reset()
    with pytest.raises(TypeError, match="requires a Discrete or MultiDiscrete action space"):
        envs.action_masks()


@given(prediction_markets(), st.integers(0, 1000))
def test_play_with_episodes_matches_single_episode_results(market, seed):
    data, n_agents, rules = market
    env = ce.parallel_env(data, n_agents=n_agents, max_cycles=40, show_seeds=bool(seed % 2), **rules)
    agents = [
        ce.KNN(),
        ce.OneOf([ce.KNN(3), ConstantPredictor(1)]),
        ConstantPredictor(0),
        ce.KNN(2),
        ce.KNN(),
    ][:n_agents]
    assert_episodes_equal_results(env, agents, seed)
    np.testing.assert_array_equal(
        ce.play(env, agents, seed=seed).winners,
        ce.compete(data, agents, rounds=40, seed=seed, **rules).winners,
    )


def assert_episodes_equal_results(env, agents, seed, episodes=3):
    table = ce.play(env, agents, seed=seed, episodes=episodes)
    assert len(table) == episodes * len(agents)
    for episode in (0, episodes - 1):
        rows = table[table.episode == episode]
        result = ce.play(env, agents, seed=rows.seed.iloc[0])
        assert list(rows.seat) == list(result.seats.index)
        np.testing.assert_allclose([rows.reward, rows.share], [result.rewards, result.market_share])
        for name in ("user_quality", "served", "user_surplus"):
            np.testing.assert_allclose(rows[name], getattr(result, name), atol=1e-12)


def test_play_with_episodes_supports_all_games_and_multiple_batches():
    policies = {"mixed": baselines.mixed_pricers(), "switch": baselines.TwoPrices()}
    assert_episodes_equal_results(
        ce.pricing_env(CLASSIFICATION_DATA, max_cycles=30), policies, 4, episodes=1030
    )
    assert_episodes_equal_results(
        ce.strategy_env(CLASSIFICATION_DATA, budget=3), [baselines.Random(0.3, 0.5)] * 4, 5
    )
    env = ce.recommendation_env(
        ce.Preferences.low_rank, n_agents=2, max_cycles=99, seed_size=4, permute_items=True
    )
    assert_episodes_equal_results(env, [ce.Thompson(), ce.OneOf([ce.Greedy(), ce.MatrixFactorization()])], 6)
    with pytest.raises(ValueError, match="episodes must be"):
        ce.play(env, [ce.Greedy()] * 2, episodes=10**9)
    with pytest.raises(TypeError, match="skip the environment's wrappers"):
        ce.play(pettingzoo.utils.BaseParallelWrapper(env), [ce.Greedy()] * 2, episodes=2)
