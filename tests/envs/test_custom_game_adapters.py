"""Registered games with each kind of action space work with TorchRL, Stable-Baselines3 and `Policy`."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete
from markets import CLASSIFICATION_DATA
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper
from sample_games import Closures, DataPurchase, TwoPhases, register
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy as evaluate_unmasked_policy
from tensordict.nn import TensorDictModule
from torchrl.envs import ActionMask, check_env_specs
from torchrl.modules import MultiAgentMLP

import compete_env as ce

OBSERVATION, MASK, ACTION = (("agents", name) for name in ("observation", "action_mask", "action"))
SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 12}
PPO_OPTIONS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0, "device": "cpu"}


class MaskedPurchase(DataPurchase):
    """Only a price of the round's parity is available, and a purchase only at a low share."""

    def get_action_masks(self, markets):
        masks = np.ones((*markets.shape, 13), bool)
        masks[..., :11] = np.arange(11) % 2 == markets.round % 2
        masks[..., 12] = markets.recent_share < 0.5
        return masks


class OneComponent(DataPurchase):
    action_space = MultiDiscrete([11])

    def step(self, markets, actions):
        return markets.run_round(prices=actions[..., 0] / 10).profit


@pytest.fixture(
    scope="module",
    params=[Closures, MaskedPurchase, OneComponent, TwoPhases],
    ids=lambda game_class: game_class.__name__,
)
def env_id(request):
    return register(request.param)


def compute_play_returns(env_id, players):
    """Return the returns of 4 episodes in a vector, after checking the first against a wrapped episode."""
    env = pettingzoo.make("aec", env_id, **SETTINGS)
    returns = ce.play(env, players, seed=0, episodes=4)["reward"].to_numpy().reshape(4, -1)
    if not isinstance(env.action_space("agent_0"), Box):
        env = AssertOutOfBoundsWrapper(env)
    np.testing.assert_allclose(ce.play(env, players, seed=0).rewards, returns[0], atol=1e-5)
    return returns


def select_actions(space, scores, masks):
    """Return the available actions with the highest `scores`, or for a `Box`, squashed `scores`."""
    if isinstance(space, Box):
        return scores.sigmoid()
    components = scores.masked_fill(~masks, -torch.inf).split(
        np.ravel(getattr(space, "nvec", 4)).tolist(), -1
    )
    return torch.stack([values.argmax(-1) for values in components], -1).view(*scores.shape[:2], *space.shape)


@pytest.mark.parametrize("rivals", [None, ce.Policy(lambda observation: [1, 0])])
def test_torchrl_random_actions_respect_multi_discrete_masks(rivals):
    env = ce.make_torchrl_env(register(MaskedPurchase), 3, rivals=rivals, **SETTINGS)
    steps = env.append_transform(ActionMask(ACTION, MASK)).rollout(30, break_when_any_done=False)
    assert steps[MASK].gather(-1, steps[ACTION] + torch.tensor([0, 11])).all()


def test_torchrl_env_passes_check_and_policy_matches_its_rollout(env_id):
    torch.manual_seed(0)
    env = ce.make_torchrl_env(env_id, 4, **SETTINGS)
    check_env_specs(env, break_when_any_done="both")
    space = env.vector.single_action_space
    is_continuous = isinstance(space, Box)
    score_count = space.shape[0] if is_continuous else env.observation_spec[MASK].shape[-1]
    network = MultiAgentMLP(env.vector.layout.size, score_count, 2, centralized=False, share_params=False)
    actor = TensorDictModule(
        lambda observations, masks=None: select_actions(space, 20 * network(observations), masks),
        [OBSERVATION] if is_continuous else [OBSERVATION, MASK],
        [ACTION],
    )
    env.set_seed(0)
    steps = env.rollout(100, actor)
    assert steps["next", "terminated"].any() == ("Closures" in env_id)
    expected = steps["next", "agents", "reward"].sum(1)[..., 0]
    np.testing.assert_allclose(compute_play_returns(env_id, [ce.Policy(actor)] * 2), expected, atol=1e-5)


@pytest.mark.parametrize("is_vector", [False, True])
def test_sb3_model_trains_and_policy_matches_evaluate_policy(env_id, is_vector):
    envs = ce.sb3_env(env_id, 4, **SETTINGS)
    is_discrete = not isinstance(envs.action_space, Box)
    training_env = envs if is_vector else gymnasium.make(env_id, **SETTINGS)
    model = (MaskablePPO if is_discrete else PPO)("MlpPolicy", training_env, **PPO_OPTIONS).learn(16)
    envs.seed(0)
    if is_discrete:
        expected = evaluate_policy(model, envs, 4, return_episode_rewards=True)[0]
    else:
        expected = evaluate_unmasked_policy(model, envs, 4, return_episode_rewards=True)[0]
    rival = envs.game.create_default_rival()
    np.testing.assert_allclose(
        compute_play_returns(env_id, [ce.Policy(model), rival])[:, 0], expected, atol=1e-5
    )
    sampled = compute_play_returns(env_id, [ce.Policy(model, deterministic=False), rival])
    assert not np.allclose(sampled[:, 0], expected)


def test_components_of_sampled_action_are_independent():
    model = PPO("MlpPolicy", ce.sb3_env(register(DataPurchase), 1, **SETTINGS), **PPO_OPTIONS)
    actions = ce.Policy(model, deterministic=False).act(
        np.zeros((2000, 3), np.float32), uniform_samples=np.random.default_rng(0).random(2000)
    )
    assert abs(np.corrcoef(actions.T)[0, 1]) < 0.1
