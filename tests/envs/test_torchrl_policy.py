"""`Policy` plays a TorchRL actor as a TorchRL rollout does, or rejects it."""

import numpy as np
import pytest
import torch
from markets import CLASSIFICATION_DATA
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictModuleBase, TensorDictSequential
from torch import nn
from torchrl import envs as rl_envs
from torchrl import modules as rl_modules
from torchrl.data import Unbounded

import compete_env as ce

STRATEGY, PRICING = (f"compete_env/{name}-v0" for name in ("Strategy", "Pricing"))
OBSERVATION, MASK, LOGITS, ACTION, HIDDEN = (
    ("agents", name) for name in ("observation", "action_mask", "logits", "action", "hidden")
)
SETTINGS = {"data": CLASSIFICATION_DATA, "n_agents": 3, "max_cycles": 12}
MARKET_COUNT = 6

pytestmark = pytest.mark.filterwarnings("ignore:Support of VecNormV2")


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


@pytest.fixture
def env():
    return ce.make_torchrl_env(PRICING, MARKET_COUNT, **SETTINGS)


def create_network(env, output_size=None, **options):
    """Create a network whose large weights make its actions depend on the observation."""
    _, seat_count, observation_size = env.observation_spec[OBSERVATION].shape
    options = {"centralized": False, "share_params": False, "depth": 1, "num_cells": 16} | options
    output_size = output_size or env.observation_spec[MASK].shape[-1]
    network = rl_modules.MultiAgentMLP(observation_size, output_size, seat_count, **options)
    for parameter in network.parameters():
        nn.init.normal_(parameter)
    return network


def create_actor(network, in_keys=(OBSERVATION,)):
    if not isinstance(network, TensorDictModuleBase):
        network = TensorDictModule(network, list(in_keys), [LOGITS])
    return rl_modules.ProbabilisticActor(
        network,
        in_keys={"logits": LOGITS, "mask": MASK},
        out_keys=[ACTION],
        distribution_class=rl_modules.MaskedCategorical,
        return_log_prob=True,
    )


def compute_rollout_returns(env, actor):
    env.set_seed(0)
    with torch.no_grad(), rl_envs.set_exploration_type(rl_envs.ExplorationType.DETERMINISTIC):
        env.rollout(SETTINGS["max_cycles"], actor)
    return env.final_statistics["rewards"]


def compute_play_returns(players, create_env=ce.pricing_env, **settings):
    """Return the returns of `play` in a vector, after checking that single episodes have the same."""
    env = create_env(**SETTINGS | settings)
    episodes = ce.play(env, players, seed=0, episodes=MARKET_COUNT)
    returns = episodes["reward"].to_numpy().reshape(MARKET_COUNT, -1)
    np.testing.assert_allclose(ce.play(env, players, seed=episodes["seed"].iloc[-1]).rewards, returns[-1])
    return returns


@pytest.mark.parametrize("share_params", [False, True])
def test_policy_matches_rollout_with_masks(share_params):
    env = ce.make_torchrl_env(STRATEGY, MARKET_COUNT, budget=2, **SETTINGS)
    actor = create_actor(nn.Sequential(create_network(env, share_params=share_params), nn.Softsign()))
    actor.module[0].module.register_forward_hook(lambda *args: args[-1] + torch.tensor([0.5, 0, 3]))
    actual = compute_play_returns([ce.Policy(actor)] * 3, ce.strategy_env, budget=2)
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))


def test_each_seat_uses_its_own_parameters(env):
    actor = create_actor(create_network(env))
    expected = compute_rollout_returns(env, actor)
    np.testing.assert_array_equal(compute_play_returns([ce.Policy(actor)] * 3), expected)


def test_only_shared_parameters_play_in_market_with_other_seat_count():
    env = ce.make_torchrl_env(STRATEGY, MARKET_COUNT, **SETTINGS)
    shared, separate = (create_actor(create_network(env, share_params=value)) for value in (True, False))
    returns = compute_play_returns([ce.Policy(shared)] * 4, ce.strategy_env, n_agents=4)
    assert returns.shape == (MARKET_COUNT, 4)
    with pytest.raises(ValueError, match=r"separate parameters for 3 seats, .* seat 0 of 4"):
        compute_play_returns([ce.Policy(separate)] * 4, ce.strategy_env, n_agents=4)


def test_actor_trained_against_rivals_plays_any_seat():
    rival = ce.baselines.Matcher()
    env = ce.make_torchrl_env(PRICING, MARKET_COUNT, rivals=rival, **SETTINGS)
    actor = create_actor(create_network(env))
    policy = ce.Policy(actor)
    actual = compute_play_returns([policy, rival, rival])
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))
    function_policy = ce.Policy(lambda observation: policy.act(observation[None])[0])
    np.testing.assert_array_equal(
        compute_play_returns([rival, rival, policy]), compute_play_returns([rival, rival, function_policy])
    )


def test_env_maps_parameters_to_seats_behind_rival():
    rival = ce.baselines.Matcher()
    env = ce.make_torchrl_env(PRICING, MARKET_COUNT, rivals=[rival, None, None], **SETTINGS)
    assert env.group_map == {"agents": ["agent_1", "agent_2"]}
    actor = create_actor(create_network(env))
    policy = ce.Policy(actor, env=env)
    actual = compute_play_returns([rival, policy, policy])
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))
    with pytest.raises(ValueError, match="seat 0 of 3"):
        compute_play_returns([policy] * 3)
    with pytest.raises(ValueError, match="seat 1 of 3"):
        compute_play_returns([rival, ce.Policy(actor), ce.Policy(actor)])


def test_q_value_actor_plays_greedily_and_its_exploration_is_rejected(env):
    values = TensorDictModule(create_network(env), [OBSERVATION], [LOGITS])
    argmax = rl_modules.QValueModule("categorical", LOGITS, MASK, [ACTION, LOGITS, ("agents", "value")])
    exploration = rl_modules.EGreedyModule(env.action_spec_unbatched, action_key=ACTION)
    actor = TensorDictSequential(values, argmax, exploration)
    actual = compute_play_returns([ce.Policy(actor)] * 3)
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))
    with pytest.raises(ValueError, match="seed does not determine"):
        compute_play_returns([ce.Policy(actor, deterministic=False)] * 3)


@pytest.mark.parametrize("distribution", ["Categorical", "TanhNormal", "TruncatedNormal"])
def test_sampled_actions_depend_only_on_market_seed(distribution, env):
    settings = {}
    if distribution == "Categorical":
        actor = create_actor(create_network(env))
    else:
        settings = {"prices": None}
        network = nn.Sequential(create_network(env, 2, share_params=True), nn.Tanh(), NormalParamExtractor())
        actor = rl_modules.ProbabilisticActor(
            TensorDictModule(network, [OBSERVATION], ["loc", "scale"]),
            in_keys=["loc", "scale"],
            out_keys=[ACTION],
            distribution_class=getattr(rl_modules, distribution),
            distribution_kwargs={"low": 0.0, "high": 1.0},
        )
    generator_state = torch.get_rng_state()
    env = ce.pricing_env(**SETTINGS | settings)
    players = [ce.Policy(actor, deterministic=False)] * 3
    sampled = ce.play(env, players, seed=0, episodes=4)["reward"][:3]
    np.testing.assert_allclose(ce.play(env, players, seed=0).rewards, sampled, atol=1e-5)
    assert not np.allclose(ce.play(env, [ce.Policy(actor)] * 3, seed=0).rewards, sampled)
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_sampled_actions_follow_masked_probabilities():
    actor = create_actor(
        lambda observations: torch.tensor([1.0, 5, 3]).log().expand(*observations.shape[:2], 3)
    )
    actions = ce.Policy(actor, deterministic=False).act(
        np.zeros((1000, 4), np.float32),
        uniform_samples=(np.arange(1000) + 0.5) / 1000,
        action_masks=np.tile([True, False, True], (1000, 1)),
    )
    assert np.bincount(actions).tolist() == [250, 0, 750]


def test_dropout_is_disabled_only_while_acting(env):
    actor = create_actor(nn.Sequential(create_network(env), nn.Dropout()))
    actual = compute_play_returns([ce.Policy(actor)] * 3)
    assert all(module.training for module in actor.modules())
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor.eval()))


def test_recurrent_state_starts_from_primer_and_is_kept_by_seat(env):
    network = create_network(env)

    def step_cell(observations, hidden):
        hidden = (hidden.roll(1, -1) * 3 + network(observations) / 10).sin()
        return hidden, hidden

    actor = create_actor(TensorDictModule(step_cell, [OBSERVATION, HIDDEN], [LOGITS, ("next", *HIDDEN)]))
    with pytest.raises(ValueError, match=r"Policy\(actor, env=...\)"):
        compute_play_returns([ce.Policy(actor)] * 3)
    primer = rl_envs.TensorDictPrimer({HIDDEN: Unbounded((3, 11))}, default_value=0.5, expand_specs=True)
    env = env.append_transform(primer)
    actual = compute_play_returns([ce.Policy(actor, env=env)] * 3)
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))


def test_gru_module_keeps_state_between_steps():
    rival = ce.baselines.Matcher()
    env = ce.make_torchrl_env(PRICING, MARKET_COUNT, rivals=rival, **SETTINGS)
    gru = rl_modules.GRUModule(env.vector.layout.size, 11, in_key="input", out_key="features")
    for parameter in gru.parameters():
        nn.init.normal_(parameter)
    actor = create_actor(
        TensorDictSequential(
            TensorDictModule(lambda observations: observations[:, 0], [OBSERVATION], ["input"]),
            gru,
            TensorDictModule(lambda features: features[:, None], ["features"], [LOGITS]),
        )
    )
    env = env.append_transform(rl_envs.Compose(rl_envs.InitTracker(), gru.make_tensordict_primer()))
    actual = compute_play_returns([ce.Policy(actor, env=env), rival, rival])
    np.testing.assert_array_equal(actual, compute_rollout_returns(env, actor))


@pytest.mark.parametrize("is_running", [False, True])
def test_normalizing_transform_is_applied(is_running, env):
    actor = create_actor(create_network(env))
    if is_running:
        normalizer = rl_envs.VecNormV2([OBSERVATION, "state"], reduce_batch_dims=True)
    else:
        normalizer = rl_envs.ObservationNorm(-2.0, 5.0, [OBSERVATION])
    reward_scaling = rl_envs.RewardScaling(0.0, 2.0, in_keys=[("agents", "reward")])
    env = env.append_transform(rl_envs.Compose(normalizer, rl_envs.RewardSum(), reward_scaling))
    env = env.append_transform(rl_envs.ExcludeTransform("state"))
    policy = ce.Policy(actor, env=env)
    env.rollout(10)
    if is_running:
        normalizer.freeze()
    expected = compute_rollout_returns(env, actor)
    np.testing.assert_array_equal(compute_play_returns([policy] * 3), expected)
    assert not np.array_equal(compute_play_returns([ce.Policy(actor)] * 3), expected)


@pytest.mark.parametrize(
    ("create_transform", "message"),
    [
        (lambda: rl_envs.FrameSkipTransform(2), "the transform FrameSkipTransform"),
        (lambda: rl_envs.CatFrames(2, -1, [OBSERVATION]), "the transform CatFrames"),
        (lambda: rl_envs.VecNormV2([OBSERVATION]), "separate statistics for each market"),
    ],
)
def test_irreproducible_transform_is_rejected(create_transform, message, env):
    actor = create_actor(create_network(env))
    env = env.append_transform(create_transform())
    env.reset()
    with pytest.raises(ValueError, match=message):
        compute_play_returns([ce.Policy(actor, env=env)] * 3)


def test_actor_that_reads_other_seats_or_state_is_rejected(env):
    with pytest.raises(ValueError, match="reads the observations of other seats"):
        compute_play_returns([ce.Policy(create_actor(create_network(env, centralized=True)))] * 3)
    with pytest.raises(ValueError, match=r"the actor reads \['state'\]"):
        ce.Policy(create_actor(nn.Identity(), [OBSERVATION, "state"]))


def test_actor_from_another_task_is_rejected(env):
    actor = create_actor(create_network(env))
    with pytest.raises(ValueError, match="the actor failed on observations of shape"):
        compute_play_returns([ce.Policy(actor)] * 3, ce.strategy_env)
    with pytest.raises(ValueError, match="made for another task"):
        compute_play_returns([ce.Policy(actor, env=env)] * 3, prices=[0.1 * index for index in range(1, 12)])


def test_invalid_arguments_are_rejected(env):
    with pytest.raises(ValueError, match="the actor must write"):
        ce.Policy(TensorDictModule(create_network(env), [OBSERVATION], [LOGITS]))
    with pytest.raises(TypeError, match="env must be from make_torchrl_env"):
        ce.Policy(create_actor(create_network(env)), env=ce.pricing_env())
    with pytest.raises(ValueError, match="env= applies only to a TorchRL actor"):
        ce.Policy(lambda observation: 0, env=env)
