"""A registered `Game` has the same trajectories in every form of environment."""

import copy
import os
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env
from markets import CLASSIFICATION_DATA, REGRESSION_DATA
from sample_games import Closures, DataPurchase, TwoPhases, register

import compete_env as ce
from compete_env.envs.games import PricingGame, StrategyGame

SETTINGS = {"data": CLASSIFICATION_DATA, "n_agents": 3, "max_cycles": 20}


@pytest.fixture(params=[DataPurchase, Closures, TwoPhases])
def env_id(request):
    return register(request.param)


@pytest.fixture(autouse=True)
def patched_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)


def sample_actions(envs):
    space = envs.single_action_space
    return np.array([[space.sample() for _ in range(envs.n_players)] for _ in range(envs.num_envs)])


def assert_same_trajectories(envs, reference, step_count=45):
    envs.single_action_space.seed(0)
    np.testing.assert_equal(envs.reset(seed=1), reference.reset(seed=1))
    for _ in range(step_count):
        actions = sample_actions(envs)
        np.testing.assert_equal(envs.step(actions), reference.step(actions))


def test_market_of_threaded_vector_matches_pettingzoo_env_across_autoreset(env_id):
    envs = ce.vector_env(env_id, 4, n_threads=3, **SETTINGS)
    env = pettingzoo.make("parallel", env_id, **SETTINGS)
    envs.single_action_space.seed(0)
    observations = envs.reset(seed=[0, 1, 2, 7])[0]
    for seed in (7, None):
        np.testing.assert_array_equal(observations[3], list(env.reset(seed=seed)[0].values()))
        returns = np.zeros(3)
        while env.agents:
            np.testing.assert_array_equal(envs.state()[3], env.state())
            if envs.has_action_masks:
                np.testing.assert_array_equal(envs.action_masks()[3], list(env.action_masks().values()))
            actions = sample_actions(envs)
            observations, rewards, terminations, _, infos = envs.step(actions)
            expected = [list(part.values()) for part in env.step(dict(zip(env.agents, actions[3])))]
            actual = [infos.get("final_obs", observations)[3], rewards[3], terminations[3]]
            np.testing.assert_equal(actual, list(map(np.array, expected[:3])))
            returns += rewards[3]
        np.testing.assert_array_equal(infos["final_state"][3], env.state())
        np.testing.assert_array_equal(infos["statistics"]["rewards"][3], returns)
        assert env.statistics()["rounds"] == 20


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The old environment creation API")
def test_game_passes_api_tests_of_libraries(env_id):
    from pettingzoo.test import api_test, parallel_api_test

    parallel_api_test(pettingzoo.make("parallel", env_id, **SETTINGS), num_cycles=10)
    api_test(pettingzoo.make("aec", env_id, **SETTINGS), num_cycles=10)
    check_env(gymnasium.make(env_id, **SETTINGS), skip_render_check=True)


def test_gymnasium_forms_and_play_agree_against_default_rival(env_id):
    env = gymnasium.make(env_id, **SETTINGS)
    envs = gymnasium.make_vec(env_id, 3, n_threads=2, **SETTINGS)
    env.action_space.seed(0)
    action = env.action_space.sample()
    env.reset(seed=4)
    envs.reset(seed=[0, 1, 4])
    info = {}
    while not info:
        observation, reward, _, _, info = env.step(action)
        observations, rewards, *_ = envs.step(np.array([action] * 3))
        np.testing.assert_equal([observations[2], rewards[2]], [observation, reward])
    players = [ce.Policy(lambda observation: action), *[ce.baselines.RandomActions(env.action_space)] * 2]
    parallel_env = pettingzoo.make("parallel", env_id, **SETTINGS)
    expected_returns = info["statistics"]["rewards"]
    np.testing.assert_array_equal(ce.play(parallel_env, players, seed=4).rewards, expected_returns)
    np.testing.assert_array_equal(
        ce.play(parallel_env, players, seed=4, episodes=2).reward[:3], expected_returns
    )


def test_sb3_model_trains_and_has_payoffs(env_id):
    ppo = pytest.importorskip("stable_baselines3").PPO
    model = ppo("MlpPolicy", ce.sb3_env(env_id, 2, **SETTINGS), n_steps=8, batch_size=16, n_epochs=1, seed=0)
    policies = {"ppo": ce.Policy(model.learn(16)), "random": ce.baselines.RandomActions(model.action_space)}
    payoffs = ce.payoffs(env_id, policies, episodes=2, data=CLASSIFICATION_DATA, max_cycles=6)
    assert payoffs.returns.shape == (4, 2, 2)
    assert payoffs.returns.any()


def test_rendering_counts_every_round_and_reward(env_id):
    env = pettingzoo.make("parallel", env_id, render_mode="ansi", **SETTINGS)
    result = ce.play(env, [ce.baselines.RandomActions(env.action_space("agent_0"))] * 3, seed=0)
    assert f"reward {result.rewards[0]:z7.1f}" in env.render()
    curves = env.unwrapped._renderer._compute_curves()
    np.testing.assert_allclose(curves.rewards[-1], result.rewards)
    np.testing.assert_allclose(curves.shares[-1], env.statistics()["market_share"])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_copy_of_local_game_continues_mid_episode(clone):
    class Local(Closures):
        def reset(self, markets):
            super().reset(markets)

    method = Local.reset
    envs = ce.vector_env(register(Local), 4, n_threads=2, **SETTINGS)
    envs.reset(seed=0)
    envs.step(np.ones((4, 3)))
    cloned_envs = clone(envs)
    for _ in range(10):
        np.testing.assert_equal(cloned_envs.step(np.ones((4, 3))), envs.step(np.ones((4, 3))))
    assert Local.reset is method


def test_new_process_loads_environment_and_id_of_game_that_it_cannot_import():
    class Constant(ce.Game):
        action_space = Discrete(2)
        observation_space = Box(0, 1, (1,))

        def observe(self, markets):
            return markets.novelty[..., None]

        def step(self, markets, actions):
            return markets.run_round().profit + 10

    env_id = register(Constant)
    envs = ce.vector_env(env_id, 2, **SETTINGS)
    envs.reset(seed=0)
    code = (
        "import pickle, sys, gymnasium, numpy as np;"
        "print(pickle.load(sys.stdin.buffer).step(np.ones((2, 3)))[1].tolist());"
        "print(gymnasium.spec(pickle.load(sys.stdin.buffer)).id)"
    )
    payload = pickle.dumps(envs) + pickle.dumps(env_id)
    output = subprocess.run([sys.executable, "-c", code], input=payload, stdout=subprocess.PIPE, check=True)
    assert output.stdout.decode().splitlines() == [str(envs.step(np.ones((2, 3)))[1].tolist()), env_id]


@pytest.mark.parametrize(
    ("game_class", "settings"),
    [(PricingGame, {}), (PricingGame, {"prices": None}), (StrategyGame, {"budget": 2})],
)
def test_built_in_game_has_same_trajectory_through_public_methods(game_class, settings):
    settings = SETTINGS | settings
    assert_same_trajectories(
        ce.vector_env(register(game_class), 3, **settings), ce.vector_env(game_class.id, 3, **settings)
    )


def test_built_in_data_purchase_game_matches_its_definition():
    assert_same_trajectories(
        ce.vector_env("compete_env/DataPurchase-v0", 3, fee=0.2, **SETTINGS),
        ce.vector_env(register(DataPurchase), 3, fee=0.2, alpha=8, outside_option=0, **SETTINGS),
    )


def test_data_purchase_baselines_beat_never_buying_and_random_actions():
    env = pettingzoo.make("parallel", "compete_env/DataPurchase-v0")
    rival = ce.baselines.RandomActions(env.action_space("agent_1"))

    def compute_mean_return(policy):
        return ce.play(env, [policy, rival], seed=3, episodes=32).reward[::2].mean()

    reference = max(map(compute_mean_return, [rival, ce.baselines.NoveltyBuyer(0.3, novelty=1)]))
    assert compute_mean_return(ce.baselines.NoveltyBuyer()) > reference + 10
    assert compute_mean_return(ce.baselines.ConfidencePricer()) > reference + 10
    with pytest.raises(ValueError, match=r"price must be a multiple of 0\.1"):
        ce.baselines.NoveltyBuyer(0.55)


class Echo(DataPurchase):
    """Pays the price index, of which only 2, 3 and 7 are available."""

    def get_action_masks(self, markets):
        return np.broadcast_to(np.isin(np.arange(13), [2, 3, 7, 11, 12]), (*markets.shape, 13))

    def step(self, markets, actions):
        markets.run_round()
        return actions[..., 0]


def test_masked_action_becomes_nearest_available_one():
    envs = ce.vector_env(register(Echo), 11, data=CLASSIFICATION_DATA, n_agents=1)
    envs.reset(seed=0)
    assert envs.step([[[index, 0]] for index in range(11)])[1].ravel().tolist() == [2] * 3 + [3] * 3 + [7] * 5


def test_default_rival_is_uniform_within_masks():
    envs = gymnasium.make_vec(register(Echo), 900, data=CLASSIFICATION_DATA, max_cycles=1)
    envs.reset(seed=0)
    rival_actions = envs.step(np.zeros((900, 2)))[4]["statistics"]["rewards"][:, 1]
    values, counts = np.unique(rival_actions, return_counts=True)
    assert values.tolist() == [2, 3, 7]
    assert counts.min() > 255


def test_box_action_is_clipped():
    env = gymnasium.make(register(TwoPhases), **SETTINGS)
    env.reset(seed=0)
    assert env.step([0.5, 7.0])[1] == -1


@pytest.mark.parametrize("action", [[11, 0], [0, 2], [-1, 0], [0.5, 0], [np.nan, 0], 3, None])
def test_invalid_multi_discrete_action_is_refused_without_effect(action):
    env = pettingzoo.make("parallel", register(DataPurchase), data=CLASSIFICATION_DATA)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"agent_1 gave .* must be an element of MultiDiscrete"):
        env.step({"agent_0": [0, 0], "agent_1": action})
    env.step({"agent_0": [0, 0], "agent_1": [10, 1]})
    assert env.statistics()["rounds"] == 1


def test_registering_name_again_affects_only_new_environments():
    old_id = ce.register_game("tests/Edited-v0", DataPurchase)
    old_env, old_pickle = gymnasium.make(old_id, **SETTINGS), pickle.dumps(old_id)
    ce.register_game("tests/Edited-v0", Closures)
    assert gymnasium.make(pickle.loads(old_pickle), **SETTINGS).action_space == Closures.action_space
    assert old_env.reset()[0].shape == (3,)


@pytest.mark.parametrize(
    ("name", "game_class", "message"),
    [
        ("CartPole-v1", Closures, "belongs to another environment"),
        ("compete_env/Pricing-v0", Closures, "belongs to another environment"),
        ("My game", Closures, "must have the form"),
        ("Mine-v0", Closures(), "not an instance"),
        ("Mine-v0", ce.Game, "must define observe and step"),
        ("Mine-v0", type("Costly", (Closures,), {"__init__": lambda self, cost=1: None}), "'cost' of Costly"),
    ],
)
def test_invalid_registration_is_refused(name, game_class, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ce.register_game(name, game_class)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fees": 1}, "did you mean 'fee'"),
        ({"n_agent": 1}, "did you mean 'n_agents'"),
        ({"zzz": 1}, "its settings are fee, data"),
        ({"budget": 1}, "does not apply"),
        ({"fee": -1}, "fee must be a finite number"),
        ({"feedback": lambda event, rng: []}, "feedback must be 'winner'"),
        ({"data": REGRESSION_DATA}, "default outside_option=0 is for accuracy"),
        ({"evaluate_losers": False, "choice": ce.Reputation(5)}, "evaluate_losers=False"),
    ],
)
def test_invalid_setting_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ce.vector_env("compete_env/DataPurchase-v0", 1, **settings)


def test_constructor_shares_n_agents_with_markets():
    class Sized(DataPurchase):
        def __init__(self, n_agents=5, rent=0):
            self.action_space = Discrete(n_agents)

    for settings, expected in [({}, 5), ({"n_agents": 3}, 3)]:
        envs = ce.vector_env(register(Sized), 1, data=CLASSIFICATION_DATA, **settings)
        assert envs.n_agents == envs.single_action_space.n == expected
    with pytest.raises(ValueError, match="reset cannot change rent"):
        envs.reset(options={"rent": 1})
