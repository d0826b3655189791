"""The TorchRL environment has valid specs, and the trajectories of the vector that it adapts."""

import copy
import pickle

import numpy as np
import pytest
import torch
from markets import CLASSIFICATION_DATA, REGRESSION_DATA
from torchrl.collectors import Collector
from torchrl.envs import ActionMask, Compose, RewardSum, StepCounter, TransformedEnv, check_env_specs

import compete_env as ce
from compete_env.envs.games import GAMES

PREDICTION, STRATEGY, PRICING = (f"compete_env/{name}-v0" for name in ("Prediction", "Strategy", "Pricing"))
ACTION = ("agents", "action")


def assert_matches_vector(steps, envs, seed):
    """Replay the actions of `steps`, of shape (markets, time), in `envs`, and compare every entry."""
    observations, _ = envs.reset(seed=seed)
    for step in steps.unbind(1):
        np.testing.assert_array_equal(step["agents", "observation"], observations)
        np.testing.assert_array_equal(step["agents", "action_mask"], envs.action_masks())
        np.testing.assert_array_equal(step["state"], envs.state())
        assert not step["done"].any()
        observations, rewards, terminations, truncations, infos = envs.step(step[ACTION].numpy())
        actual = step["next"]
        np.testing.assert_array_equal(actual["agents", "observation"], infos.get("final_obs", observations))
        np.testing.assert_array_equal(actual["state"], infos.get("final_state", envs.state()))
        np.testing.assert_array_equal(actual["agents", "reward"][..., 0], rewards.astype(np.float32))
        np.testing.assert_array_equal(actual["terminated"], terminations[:, :1])
        np.testing.assert_array_equal(actual["truncated"], truncations[:, :1])
        np.testing.assert_array_equal(actual["done"], (terminations | truncations)[:, :1])


@pytest.mark.parametrize("has_rivals", [False, True])
@pytest.mark.parametrize("env_id", [env_id for env_id in GAMES if env_id.startswith("compete_env/")])
def test_every_game_passes_check_env_specs_and_matches_vector_across_episodes(env_id, has_rivals):
    settings = {"max_cycles": 2}
    if has_rivals:
        settings["rivals"] = ce.vector_env(env_id, 1).game.create_default_rival()
    env = ce.make_torchrl_env(env_id, 3, **settings)
    check_env_specs(env, break_when_any_done="both")
    env.set_seed(5)
    steps = env.rollout(7, break_when_any_done=False)
    assert steps["next", "done"].sum() == 3 * 3
    assert_matches_vector(steps, ce.vector_env(env_id, 3, **settings), 5)


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (PRICING, {"prices": None}),
        (PREDICTION, {"data": REGRESSION_DATA}),
        (PREDICTION, {"data": CLASSIFICATION_DATA, "quality": "brier"}),
    ],
)
def test_box_actions_pass_check_env_specs_without_masks(env_id, settings):
    env = ce.make_torchrl_env(env_id, 1, **settings)
    check_env_specs(env)
    assert env.full_action_spec[ACTION].shape[2:] == env.vector.single_action_space.shape
    assert "action_mask" not in env.reset()["agents"]


def test_collector_skips_no_episode_and_reward_sum_equals_statistics():
    settings = {"data": CLASSIFICATION_DATA, "max_cycles": 4, "budget": 1}
    transforms = Compose(RewardSum(), StepCounter(), ActionMask(ACTION, ("agents", "action_mask")))
    env = TransformedEnv(ce.make_torchrl_env(STRATEGY, 6, n_threads=2, **settings), transforms)
    assert env.final_statistics is None
    env.set_seed(1)
    collector = Collector(env, env.rand_action, frames_per_batch=6 * 3, total_frames=6 * 12)
    steps = torch.cat([batch.clone() for batch in collector], 1)
    assert_matches_vector(steps, ce.vector_env(STRATEGY, 6, **settings), 1)
    assert steps["agents", "action_mask"].gather(-1, steps[ACTION][..., None]).all()
    assert not steps["agents", "action_mask"].all()
    returns = steps["next", "agents", "episode_reward"][:, -1, :, 0]
    np.testing.assert_allclose(returns, env.final_statistics["rewards"], atol=1e-6)
    collector.shutdown()


def test_seed_applies_to_next_reset_only():
    env = ce.make_torchrl_env(PRICING, 2, data=CLASSIFICATION_DATA)
    env.set_seed(3)
    first, second = env.reset(), env.reset()
    assert (first != second).any()
    assert (env.reset(seed=3) == first).all()
    assert (env.reset() == second).all()


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_continues_episode(copy_env):
    env = ce.make_torchrl_env(PRICING, 2, data=CLASSIFICATION_DATA)
    tensordict = env.rand_action(env.step_mdp(env.rollout(3)[:, -1]))
    assert (copy_env(env).step(tensordict.clone()) == env.step(tensordict)).all()


@pytest.mark.parametrize("method_name", ["reset", "step"])
def test_mask_that_selects_some_markets_is_rejected(method_name):
    env = ce.make_torchrl_env(PRICING, 2, data=CLASSIFICATION_DATA)
    tensordict = env.rand_action(env.reset())
    tensordict[f"_{method_name}"] = torch.tensor([[True], [False]])
    with pytest.raises(ValueError, match=f"'_{method_name}' must be True for all 2 markets"):
        getattr(env, method_name)(tensordict)


def test_missing_or_one_hot_action_is_rejected():
    env = ce.make_torchrl_env(PRICING, 3, data=CLASSIFICATION_DATA)
    tensordict = env.reset()
    with pytest.raises(ValueError, match=r"with shape \(3, 2\) .* got no such entry"):
        env.step(tensordict)
    tensordict[ACTION] = torch.zeros(3, 2, 11)
    with pytest.raises(ValueError, match=r"got shape \(3, 2, 11\)"):
        env.step(tensordict)


def test_setting_cannot_be_assigned():
    with pytest.raises(AttributeError, match="create a new environment with alpha="):
        ce.make_torchrl_env(PRICING, 1).alpha = 4


def test_random_multi_discrete_actions_cover_the_space_uniformly():
    env = ce.make_torchrl_env("compete_env/DataPurchase-v0", 100)
    torch.manual_seed(0)
    actions = env.full_action_spec[ACTION].rand((50,))
    assert actions.shape == (50, 100, 2, 2)
    for component, size in enumerate((11, 2)):
        np.testing.assert_allclose(
            np.bincount(actions[..., component].ravel()) / 10_000, [1 / size] * size, atol=0.02
        )
