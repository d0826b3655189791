"""A policy acts as it did in training: with its normalizer, and with a memory for each seat and market."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import supersuit
from markets import CLASSIFICATION_DATA
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

import compete_env as ce
from compete_env.market.streams import derive_market_seeds

ENV_ID = "compete_env/Prediction-v0"
SETTINGS = {"data": CLASSIFICATION_DATA, "n_agents": 2, "max_cycles": 60}
PPO_OPTIONS = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, "device": "cpu"}


def compute_play_returns(policy):
    env = ce.parallel_env(**SETTINGS)
    return [ce.play(env, [policy, ce.KNN()], seed=seed).rewards[0] for seed in derive_market_seeds(0, 4)]


def compute_sb3_returns(model, normalizer=None):
    envs = ce.sb3_env(ENV_ID, 4, **SETTINGS)
    if normalizer:
        envs = VecNormalize(envs, training=False)
        envs.obs_rms = normalizer.obs_rms
    envs.seed(0)
    return evaluate_policy(model, envs, 4, return_episode_rewards=True)[0]


def test_policy_applies_normalizer_and_raises_when_it_is_missing(tmp_path):
    normalizer = VecNormalize(ce.sb3_env(ENV_ID, 4, **SETTINGS))
    model = PPO("MlpPolicy", normalizer, **PPO_OPTIONS).learn(128)
    expected = compute_sb3_returns(model, normalizer)
    initial_mean = normalizer.obs_rms.mean.copy()
    assert compute_play_returns(ce.Policy(model)) == expected
    assert compute_play_returns(ce.Policy(model, normalizer=False)) != expected
    np.testing.assert_array_equal(normalizer.obs_rms.mean, initial_mean)
    model.save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", device="cpu")
    for model_without_normalizer in (
        loaded,
        PPO.load(tmp_path / "model", ce.sb3_env(ENV_ID, 4, **SETTINGS), "cpu"),
        model.policy,
    ):
        with pytest.raises(ValueError, match="normalizer="):
            ce.Policy(model_without_normalizer)
    assert compute_play_returns(ce.Policy(loaded, normalizer=normalizer)) == expected


@pytest.mark.parametrize(
    "create_env",
    [
        lambda: VecFrameStack(ce.sb3_env(ENV_ID, 2, **SETTINGS), 2),
        lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make(ENV_ID, **SETTINGS)),
    ],
)
def test_policy_rejects_model_trained_with_transforming_wrapper(create_env):
    with pytest.raises(ValueError, match=r"the wrapper (VecFrameStack|NormalizeObservation)"):
        ce.Policy(PPO("MlpPolicy", create_env(), **PPO_OPTIONS))


class RepeatTwice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class DoubleReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def convert_with_supersuit(env):
    envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
    return supersuit.concat_vec_envs_v1(envs, 1, base_class="stable_baselines3")


@pytest.mark.parametrize(
    ("wrapper", "arguments"),
    [
        (gymnasium.wrappers.RepeatAction, [2]),
        (gymnasium.wrappers.MaxAndSkipObservation, [2]),
        (gymnasium.wrappers.StickyAction, [0.5]),
        (RepeatTwice, []),
    ],
)
def test_policy_rejects_model_trained_with_frame_skipping_wrapper(wrapper, arguments):
    model = PPO("MlpPolicy", wrapper(gymnasium.make(ENV_ID, **SETTINGS), *arguments), **PPO_OPTIONS)
    with pytest.raises(ValueError, match=f"the wrapper {wrapper.__name__}"):
        ce.Policy(model)
    assert ce.Policy(model, normalizer=False).model is model


def test_policy_inspects_wrappers_behind_supersuit_vector():
    env = ce.parallel_env(**SETTINGS)
    ce.Policy(PPO("MlpPolicy", convert_with_supersuit(env), device="cpu"))
    with pytest.raises(ValueError, match="the wrapper frame_skip_par"):
        ce.Policy(PPO("MlpPolicy", convert_with_supersuit(supersuit.frame_skip_v0(env, 2)), device="cpu"))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_policy_inspects_wrappers_in_subprocess():
    env = gymnasium.make(ENV_ID, max_episode_steps=9, **SETTINGS)
    with closing(SubprocVecEnv([lambda: env], "fork")) as envs:
        ce.Policy(PPO("MlpPolicy", envs, device="cpu"))
    with (
        closing(SubprocVecEnv([lambda: RepeatTwice(env)], "fork")) as envs,
        pytest.raises(ValueError, match="the wrapper RepeatTwice"),
    ):
        ce.Policy(PPO("MlpPolicy", envs, device="cpu"))


def test_policy_accepts_model_trained_with_reward_and_monitoring_wrappers():
    env = gymnasium.wrappers.RecordEpisodeStatistics(DoubleReward(gymnasium.make(ENV_ID, **SETTINGS)))
    model = PPO("MlpPolicy", gymnasium.wrappers.NormalizeReward(env), **PPO_OPTIONS)
    assert compute_play_returns(ce.Policy(model)) == compute_sb3_returns(model)


def test_policy_keeps_recurrent_state_between_steps():
    model = RecurrentPPO(
        "MlpLstmPolicy",
        ce.sb3_env(ENV_ID, 4, **SETTINGS),
        policy_kwargs={"lstm_hidden_size": 8},
        **PPO_OPTIONS,
    )
    stateless_policy = ce.Policy(lambda observation: model.predict(observation, deterministic=True)[0])
    expected = compute_sb3_returns(model)
    assert compute_play_returns(ce.Policy(model)) == expected
    assert compute_play_returns(stateless_policy) != expected


class LastLabelPolicy:
    """Predicts the label of the last sample that it received."""

    def new_memory(self, n_markets):
        return np.zeros(n_markets, int)

    def act(self, observations, memory):
        has_sample = observations[:, -3:].any(1)
        memory[has_sample] = observations[has_sample, -3:].argmax(1)
        return memory.copy()


class LastLabelAgent:
    label = 0

    def learn(self, X, y):
        self.label = y[-1]

    def predict(self, X):
        return np.full(len(X), self.label)


def test_policy_memory_is_separate_per_seat_market_and_episode():
    settings = {"data": CLASSIFICATION_DATA, "max_cycles": 40, "seed_size": 0}
    policy = LastLabelPolicy()
    result = ce.play(ce.parallel_env(n_agents=3, **settings), [policy] * 3, seed=0)
    np.testing.assert_array_equal(
        result.winners,
        ce.compete(CLASSIFICATION_DATA, [LastLabelAgent()] * 3, rounds=40, seed=0, seed_size=0).winners,
    )
    last_labels = [
        CLASSIFICATION_DATA.targets[result.users[:-1][result.winners[:-1] == seat][-1]] for seat in range(3)
    ]
    assert result.population_quality.tolist() == [
        np.mean(CLASSIFICATION_DATA.y_test == label) for label in last_labels
    ]
    envs, reference = (
        gymnasium.make_vec(ENV_ID, 5, rivals=rival, **settings) for rival in (policy, LastLabelAgent())
    )
    np.testing.assert_equal(envs.reset(seed=0), reference.reset(seed=0))
    for _ in range(90):
        np.testing.assert_equal(envs.step([1] * 5), reference.step([1] * 5))
