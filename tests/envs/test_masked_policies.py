"""Policies receive their seat's action masks, and `MaskablePPO` trains and plays with them."""

import gymnasium
import numpy as np
import pytest
import torch
from markets import CLASSIFICATION_DATA
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.vec_env import VecMonitor

import compete_env as ce

STRATEGY = "compete_env/Strategy-v0"
SETTINGS = {"data": CLASSIFICATION_DATA, "n_agents": 2, "budget": 2, "max_cycles": 8}
PPO_OPTIONS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0, "device": "cpu"}
BID = 2


def create_bidding_model(env):
    """Create a model that bids if it may, and otherwise abstains."""
    model = MaskablePPO("MlpPolicy", env, **PPO_OPTIONS)
    with torch.no_grad():
        model.policy.action_net.bias[:] = torch.tensor([20.0, 0.0, 40.0])
    return model


class BidWhileAllowed:
    def act(self, observations, action_masks):
        return BID * action_masks[:, BID]


@pytest.mark.parametrize(
    "create_env",
    [
        lambda: ce.sb3_env(STRATEGY, 2, **SETTINGS),
        lambda: VecMonitor(ce.sb3_env(STRATEGY, 2, self_play=True, **SETTINGS)),
        lambda: gymnasium.make(STRATEGY, **SETTINGS),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_maskable_ppo_bids_only_within_budget_in_training(create_env):
    model = create_bidding_model(create_env()).learn(16)
    is_bid = model.rollout_buffer.actions.ravel() == BID
    np.testing.assert_array_equal(is_bid, model.rollout_buffer.action_masks[:, BID])
    assert 0 < is_bid.mean() < 1


def test_sb3_env_returns_masks_of_selected_environments():
    envs = ce.sb3_env(STRATEGY, 2, self_play=True, **SETTINGS | {"budget": 1, "alpha": 0})
    envs.reset()
    envs.step(np.array([0, BID, 0, 0]))
    assert [mask[BID] for mask in envs.env_method("action_masks", indices=[1, 2])] == [False, True]


@pytest.mark.parametrize("deterministic", [True, False])
def test_policy_plays_maskable_ppo_as_evaluate_policy_does(deterministic):
    envs = ce.sb3_env(STRATEGY, 4, **SETTINGS)
    model = create_bidding_model(envs)
    envs.seed(0)
    expected = evaluate_policy(model, envs, 4, return_episode_rewards=True)[0]
    players = [ce.Policy(model, deterministic=deterministic), ce.baselines.Always()]
    env = ce.strategy_env(**SETTINGS)
    np.testing.assert_allclose(ce.play(env, players, seed=0, episodes=4)["reward"][::2], expected)
    assert ce.play(env, players, seed=0).rewards[0] == pytest.approx(expected[0])


def test_rival_receives_masks_of_its_seat_and_markets():
    rival = ce.OneOf([BidWhileAllowed(), ce.baselines.Never()])
    settings = SETTINGS | {"budget": ce.PerAgent([1, 3])}
    envs = ce.vector_env(STRATEGY, 16, rivals=[rival], n_threads=2, **settings)
    envs.reset(seed=0)
    for _ in range(8):
        infos = envs.step(np.zeros((16, 1)))[-1]
    assert set(infos["statistics"]["served"]) == {0, 3 / 8}


def test_action_masker_is_accepted_only_if_its_masks_are_those_of_the_game():
    env = gymnasium.make(STRATEGY, **SETTINGS)
    policy = ce.Policy(create_bidding_model(ActionMasker(env, lambda env: env.action_masks())))
    assert policy.uses_action_masks
    with pytest.raises(ValueError, match="action masks of the wrapper ActionMasker"):
        ce.Policy(create_bidding_model(ActionMasker(env, lambda env: np.ones(3, bool))))
