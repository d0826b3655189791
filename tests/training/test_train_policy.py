import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from markets import CLASSIFICATION_DATA, REGRESSION_DATA

import compete_env as ce
from compete_env.envs.baselines import Always, ConstantPrice, Matcher
from compete_env.training.distributions import create_distribution
from compete_env.training.network import Network, get_parameter_shapes
from compete_env.training.rollouts import RolloutCollector

torch = pytest.importorskip("torch")
ppo = pytest.importorskip("compete_env.training.ppo")

PRICING, STRATEGY = "compete_env/Pricing-v0", "compete_env/Strategy-v0"
PREDICTION, RECOMMENDATION = "compete_env/Prediction-v0", "compete_env/Recommendation-v0"


def train_briefly(env_id=PRICING, **options):
    return ce.train_policy(env_id, **{"steps": 3000, "seed": 0, "max_cycles": 20} | options)


def draw_parameters(n_inputs, n_action_outputs, recurrent):
    rng = np.random.default_rng(0)
    shapes = get_parameter_shapes(n_inputs, n_action_outputs, 16, recurrent)
    parameters = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    return parameters | {"observation_std": 1 + np.abs(parameters["observation_std"])}


def test_policy_outperforms_blind_baseline_on_pricing_task():
    task = ce.benchmark.tasks()["pricing"]
    policy = ce.train_policy(task.id, steps=100_000, seed=0, rivals=task.rivals, **task.settings)
    assert ce.benchmark.score(policy, task, episodes=200).scaled_low > 0.5
    history = policy.history
    assert 95_000 < history.steps.iloc[-1] == 200 * history.episodes.sum() <= 100_000
    assert history.mean_return.iloc[-5:].mean() > history.mean_return.iloc[0] + 10


@pytest.mark.parametrize("recurrent", [False, True])
def test_training_repeats_for_seed_and_preserves_global_state(recurrent):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = train_briefly(recurrent=recurrent)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)  # noqa: NPY002
    with torch.inference_mode():
        second = train_briefly(recurrent=recurrent)
    np.testing.assert_equal(first.parameters, second.parameters)
    assert first.history.equals(second.history)
    assert not first.history.equals(train_briefly(recurrent=recurrent, seed=1).history)


@pytest.mark.parametrize(
    ("env_id", "settings", "n_players"),
    [
        (PRICING, {"prices": None}, 2),
        (PRICING, {"prices": [0.1, 0.4], "rivals": [ConstantPrice(0.4, prices=[0.1, 0.4]), None]}, 1),
        (STRATEGY, {"budget": 3, "rivals": [Always(), None, None], "recurrent": True}, 2),
        (PREDICTION, {"data": CLASSIFICATION_DATA, "quality": "brier", "rivals": ce.KNN()}, 1),
        (PREDICTION, {"data": REGRESSION_DATA, "n_agents": 2}, 2),
        (RECOMMENDATION, {"n_agents": 2, "max_cycles": 300}, 2),
    ],
)
def test_saved_policy_takes_same_actions_in_every_game(env_id, settings, n_players, tmp_path):
    policy = train_briefly(env_id, **settings)
    assert policy.deterministic == (n_players == 1)
    ce.save_policy(policy, tmp_path / "new" / "policy")
    loaded = ce.load_policy(tmp_path / "new" / "policy")
    assert loaded.history.equals(policy.history)
    assert (loaded.action_space, loaded.observation_space) == (policy.action_space, policy.observation_space)
    settings = {name: value for name, value in settings.items() if name not in ("rivals", "recurrent")}
    settings |= {"max_cycles": 10, "n_agents": 2}
    means = ce.payoffs(env_id, {"trained": policy, "loaded": loaded}, episodes=3, **settings).means
    assert np.ptp(means.to_numpy()) < 1e-9
    observation = policy.observation_space.low.clip(0)
    assert policy.action_space.contains(loaded.act(observation))


def test_loaded_policy_plays_without_torch_and_is_rejected_by_other_games(tmp_path):
    path = tmp_path / "policy.npz"
    ce.save_policy(train_briefly(), path)
    code = (
        f"import sys, compete_env as ce; ce.play(ce.pricing_env(), [ce.load_policy({str(path)!r})] * 2); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    policy = ce.load_policy(path)
    with pytest.raises(TypeError, match="plays only the pricing environment"):
        ce.benchmark.score(policy, "entry")
    with pytest.raises(ValueError, match="made for another task: its observation_space"):
        ce.play(ce.pricing_env(n_agents=3), [policy] * 3)
    with pytest.raises(ValueError, match="made for another task: it has prices"):
        ce.play(ce.pricing_env(prices=range(11)), [policy] * 2)
    with pytest.raises(ValueError, match=r"observations must have shape \(4, 8\), got \(4, 7\)"):
        policy.act(np.zeros((4, 7)))


def test_load_policy_rejects_damaged_pickled_and_inconsistent_files(tmp_path):
    path = tmp_path / "policy.npz"
    ce.save_policy(train_briefly(), path)
    arrays = dict(np.load(path))
    (tmp_path / "truncated.npz").write_bytes(path.read_bytes()[:1000])
    np.savez(tmp_path / "pickled.npz", **arrays | {"hidden.bias": np.array([{}])})
    np.savez(tmp_path / "shape.npz", **arrays | {"output.bias": np.zeros(99)})
    np.savez(tmp_path / "other.npz", values=np.zeros(3))
    for name in ("truncated", "pickled", "shape", "other"):
        with pytest.raises(ValueError, match="path must be a policy file from save_policy"):
            ce.load_policy(tmp_path / f"{name}.npz")
    with pytest.raises(TypeError, match="policy must be a result of train_policy"):
        ce.save_policy(Matcher(), path)


def test_training_observes_no_held_out_user():
    class RecordingPolicy:
        def act(self, observations):
            observed_values.update(observations[:, 0].tolist())
            return np.zeros(len(observations))

    observed_values = set()
    train_briefly(PREDICTION, data=CLASSIFICATION_DATA, rivals=[RecordingPolicy()])
    assert observed_values == set(CLASSIFICATION_DATA.X[:, 0].tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 100}, "steps=100 is too small for one update: expected at least 1,040"),
        ({"config": ce.PPOConfig(num_envs=100)}, "expected at least 4,000"),
        ({"steps": -1}, "steps must be an integer"),
        ({"split": "test"}, "split must be 'train'"),
        ({"device": "nowhere"}, "torch cannot use the device 'nowhere'"),
        ({"learning_rate": 0.1}, r"pass config=PPOConfig\(learning_rate"),
        ({"num_envs": 4}, r"pass config=PPOConfig\(num_envs"),
        ({"config": {"epochs": 2}}, "config must be a PPOConfig"),
        ({"config": ce.PPOConfig(hidden_size=20)}, "hidden_size must be a multiple of 16"),
        ({"config": ce.PPOConfig(learning_rate=1e30)}, "training diverged"),
    ],
)
def test_train_policy_rejects_invalid_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train_briefly(**options)


@pytest.mark.parametrize("recurrent", [False, True])
def test_compiled_network_equals_torch_network_and_is_independent_of_batch(recurrent):
    parameters = draw_parameters(5, 3, recurrent)
    network = Network.from_parameters(parameters)
    observations = np.random.default_rng(1).normal(size=(4, 100, 5)).astype(np.float32)
    states, last_state = network.create_hidden_states(100), network.create_hidden_states(1)
    expected = ppo.ActorCritic(parameters, torch.device("cpu"))(
        torch.tensor(observations).transpose(0, 1), torch.tensor(states)
    )
    for step, batch in enumerate(observations):
        outputs = network.compute_outputs(batch, states)
        np.testing.assert_allclose(outputs, expected.detach().reshape(5, 100, 4)[..., step].T, atol=1e-5)
        np.testing.assert_array_equal(network.compute_outputs(batch[-1:], last_state), outputs[-1:])


def test_compiled_gru_has_states_and_gradients_of_torch_gru():
    gru = ppo.ActorCritic(draw_parameters(5, 3, recurrent=True), torch.device("cpu")).gru
    generator = torch.Generator().manual_seed(0)
    inputs, loss_weights = torch.randn((2, 7, 9, gru.hidden_size), generator=generator)
    initial_states = torch.randn((7, gru.hidden_size), generator=generator)
    variables = [inputs.requires_grad_(), *gru.parameters()]
    actual, expected = (
        (states, *torch.autograd.grad((states * loss_weights).sum(), variables))
        for states in (ppo.apply_gru(gru, inputs, initial_states), gru(inputs, initial_states[None])[0])
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_categorical_samples_follow_masked_softmax_and_match_torch():
    distribution = create_distribution(spaces.MultiDiscrete([3, 2]))
    logits = np.tile(np.log(np.float32([1, 9, 3, 1, 1])), (20_000, 1))
    masks = np.tile([True, False, True, True, True], (20_000, 1))
    uniform_samples = np.random.default_rng(0).random(20_000)
    samples, log_probabilities = distribution.draw_samples(logits, uniform_samples, masks)
    actions, counts = np.unique(distribution.decode_samples(samples), axis=0, return_counts=True)
    assert actions.tolist() == [[0, 0], [0, 1], [2, 0], [2, 1]]
    np.testing.assert_allclose(counts / 20_000, np.array([1, 1, 3, 3]) / 8, atol=0.01)
    expected, _ = ppo.evaluate_samples(distribution, *(torch.tensor(x.T) for x in (logits, samples, masks)))
    np.testing.assert_allclose(log_probabilities, expected, atol=1e-5)
    assert distribution.draw_samples(logits[:1], None, masks[:1])[0].tolist() == [[2, 0]]


def test_normal_samples_are_scaled_to_box_and_match_torch():
    distribution = create_distribution(spaces.Box(np.float32([10, -1]), np.float32([30, 1])))
    outputs = np.tile(np.float32([0.5, 0, -3, -1.5]), (20_000, 1))
    samples, log_densities = distribution.draw_samples(outputs, np.random.default_rng(0).random(20_000), None)
    actions = distribution.decode_samples(samples)
    np.testing.assert_allclose(actions.mean(0), [25, 0], atol=0.03)
    np.testing.assert_allclose(np.cov(actions.T), np.diag([100 * np.exp(-6), np.exp(-3)]), atol=0.01)
    expected, _ = ppo.evaluate_samples(distribution, torch.tensor(outputs.T), torch.tensor(samples.T), None)
    np.testing.assert_allclose(log_densities, expected, atol=1e-4)


def test_rollout_respects_masks_and_is_independent_of_thread_count():
    rollouts = []
    for n_threads in (1, 2):
        envs = ce.vector_env(STRATEGY, 1100, data=CLASSIFICATION_DATA, budget=1, max_cycles=4)
        network = Network.from_parameters(draw_parameters(envs.layout.size, 3, recurrent=True))
        collector = RolloutCollector(envs, 4, np.random.default_rng(0), n_threads)
        rollouts.append(collector.collect_rollout(network))
        collector.close()
    np.testing.assert_equal(*rollouts)
    masks, samples = rollouts[0].masks, rollouts[0].samples.astype(int)
    assert not masks.all()
    assert np.take_along_axis(masks, samples, -1).all()


@pytest.mark.parametrize(
    ("env_id", "discount", "is_bootstrapped"),
    [(PREDICTION, None, True), (PREDICTION, 1, False), (PRICING, None, False), (PRICING, 0.9, False)],
)
def test_only_discounted_truncated_episodes_are_bootstrapped(env_id, discount, is_bootstrapped, monkeypatch):
    def record_values(rewards, values, *arguments):
        last_values.append(values[-1])
        return compute_advantages(rewards, values, *arguments)

    last_values, compute_advantages = [], ppo.compute_advantages
    monkeypatch.setattr(ppo, "compute_advantages", record_values)
    train_briefly(env_id, data=CLASSIFICATION_DATA, config=ce.PPOConfig(discount=discount))
    assert last_values[-1].any() == is_bootstrapped


def test_bootstrap_uses_final_observation_instead_of_next_episode():
    envs = ce.vector_env(PRICING, 3, max_cycles=2)
    step, step_infos = envs.step, []
    envs.step = lambda actions: (transition := step(actions), step_infos.append(transition[4]))[0]
    network = Network.from_parameters(draw_parameters(8, 11, recurrent=False))
    rollout = RolloutCollector(envs, 5, np.random.default_rng(0), 1).collect_rollout(network)
    expected = network.compute_outputs(
        step_infos[1]["final_obs"].reshape(6, 8), network.create_hidden_states(6)
    )
    np.testing.assert_array_equal(rollout.critic_outputs[-1], expected[:, -2:])


def test_advantages_match_definition():
    rewards, values = torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [4.0], [10.0]])
    last_error, first_error = 2 + 0.5 * 10 - 4, 1 + 0.5 * 4 - 3
    advantages = ppo.compute_advantages(rewards, values, 0.5, 0.8)
    assert advantages[:, 0].tolist() == pytest.approx([first_error + 0.4 * last_error, last_error])
