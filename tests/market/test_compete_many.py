"""`compete_many` against `compete`. In float64, rounding is too small to change a winner."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn, optim
from torch.nn import functional

import compete_env as ce
from compete_env.agents.stacking import group
from compete_env.agents.stacking.dropout import KeyedDropout
from compete_env.market import many

X = np.random.default_rng(0).random((600, 16))
LABELS = ce.Dataset(X, X[:, :3].argmax(1))
TWO_LABELS = ce.Dataset(X, X[:, :2].argmax(1))
NUMBERS = ce.Dataset(X, X[:, :3].sum(1))
PIXELS = (255 * X).astype(np.uint8).reshape(-1, 1, 4, 4)
# A seed set of 3 and then 4 samples at a time give short batches of 3 and 7 rows.
SCHEDULE = {"batch_size": 8, "retrain_every": 4, "epochs": 2, "max_samples": 20}
SEEDS = [4, 0, 9]
ROUNDS = 24


@pytest.fixture
def unstacked_retrainings(monkeypatch):
    """The agents that have trained on their own, once for each retraining."""
    agents, train = [], ce.TorchAgent._train_model

    def record_retraining(agent, steps):
        agents.append(agent)
        train(agent, steps)

    monkeypatch.setattr(ce.TorchAgent, "_train_model", record_retraining)
    return agents


@pytest.fixture
def check_stacked(monkeypatch, unstacked_retrainings):
    """A function that asserts that `compete_many` stacks all modules and matches `compete`."""
    monkeypatch.setattr(group, "is_worth_stacking", lambda agent: True)

    def check(agents, data=LABELS, tolerance=1e-8, **rules):
        rules = {"rounds": ROUNDS, "seed_size": 3} | rules
        unstacked_retrainings.clear()
        results = ce.compete_many(data, agents, seeds=SEEDS, **rules)
        assert unstacked_retrainings == []
        pairs = [
            (result, ce.compete(data, agents, seed=seed, **rules)) for seed, result in zip(SEEDS, results)
        ]
        for actual, expected in pairs:
            assert_same_run(actual, expected, tolerance)
        return pairs

    return check


def assert_same_run(actual, expected, tolerance):
    assert actual.seed == expected.seed
    np.testing.assert_array_equal(actual.users, expected.users)
    np.testing.assert_array_equal(actual.winners, expected.winners)
    np.testing.assert_allclose(actual.qualities, expected.qualities, rtol=100 * tolerance, atol=tolerance)
    for agent, expected_agent in zip(actual.agents, expected.agents, strict=True):
        if isinstance(agent, ce.TorchAgent):
            weights = agent.model.state_dict(), expected_agent.model.state_dict()
            torch.testing.assert_close(*weights, rtol=0, atol=tolerance)


def create_agent(create_layers=lambda: [nn.Tanh()], output_count=3, **options):
    """Return a float64 agent with `create_layers()` between two linear layers of width 16."""

    def create_module():
        return nn.Sequential(nn.Linear(16, 16), *create_layers(), nn.Linear(16, output_count)).double()

    return ce.TorchAgent(create_module, **{"optimizer": optim.SGD, "lr": 0.1} | SCHEDULE | options)


def create_image_layers(*layers):
    return [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 4, 3, padding=1), *layers, nn.MaxPool2d(2), nn.Flatten()]


def create_frozen_layers():
    return [nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16)).requires_grad_(False), nn.ReLU()]


def create_tied_layers():
    first, second = nn.Linear(16, 16), nn.Linear(16, 16)
    second.weight = first.weight
    return [first, nn.Tanh(), second]


def create_grouped_optimizer(parameters, lr):
    first_weight, _, *others = parameters  # The first bias is in no group.
    return optim.AdamW([{"params": [first_weight], "weight_decay": 0.5, "lr": 0.003}, {"params": others}], lr)


def compute_focal_loss(outputs, targets):
    losses = functional.cross_entropy(outputs, targets, reduction="none")
    return ((1 - torch.exp(-losses)) ** 2 * losses).sum()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)
        self.register_buffer("offset", torch.randn(16))

    def forward(self, x):
        return x + functional.gelu(self.layer(x)) + self.offset


class BatchCentering(nn.Module):
    def __init__(self, in_evaluation=False):
        super().__init__()
        self.in_evaluation = in_evaluation

    def forward(self, x):
        return x - x.mean(0) / 2 if self.training or self.in_evaluation else x


class Annealing(nn.Module):
    step = 0

    def forward(self, x):
        self.step += self.training
        return x * (1 + 1e-6 * self.step)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


class PythonRandomScale(nn.Module):
    def forward(self, x):
        return x * (1 + 1e-6 * random.random())


class UnusedParameter(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return x


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 1, padding_idx=0)

    def forward(self, x):
        return x + self.table((x > 0).long())[..., 0]


class PixelScaling(nn.Module):
    def forward(self, x):
        return x.double() / 255 if x.dtype == torch.uint8 else x


class LengthEncoding(nn.Module):
    def forward(self, texts):
        return torch.tensor([[float(len(text))] for text in texts])


def create_hooked_layers():
    layer = nn.Tanh()
    layer.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)
    return [layer]


OPTIMIZERS = {
    "default": None,
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    "amsgrad": partial(optim.Adam, amsgrad=True, weight_decay=0.1),
    "adamw-groups": create_grouped_optimizer,
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "adagrad": partial(optim.Adagrad, initial_accumulator_value=0.2, lr_decay=0.1),
    "adadelta": optim.Adadelta,
    "adamax": optim.Adamax,
    "nadam": optim.NAdam,
    "radam": optim.RAdam,
}
LAYERS = {
    "in-place": lambda: [nn.ReLU(inplace=True)],
    "batch-norm": lambda: [nn.BatchNorm1d(16), nn.ReLU()],
    "layer-norm": lambda: [nn.LayerNorm(16), nn.SiLU()],
    "frozen": create_frozen_layers,
    "tied": create_tied_layers,
    "reused": lambda: [nn.Linear(16, 16), nn.Tanh()] * 2,
    "custom": lambda: [Residual()],
    "mixing-rows": lambda: [BatchCentering()],
    "convolution": lambda: create_image_layers(nn.ReLU()),
    "batch-norm-2d": lambda: create_image_layers(nn.BatchNorm2d(4)),
    "group-norm": lambda: create_image_layers(nn.GroupNorm(2, 4)),
    "instance-norm": lambda: create_image_layers(nn.InstanceNorm2d(4, affine=True)),
}
LOSSES = {
    "function": compute_focal_loss,
    "class-weights": nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.5], dtype=torch.float64)),
    "label-smoothing": nn.CrossEntropyLoss(label_smoothing=0.2),
}
UNSTACKABLE_OPTIONS = {
    "lbfgs": {"optimizer": partial(optim.LBFGS, max_iter=2)},
    "dampening": {"optimizer": partial(optim.SGD, momentum=0.9, dampening=0.5)},
    "counter": {"create_layers": lambda: [Annealing()]},
    "branch": {"create_layers": lambda: [Branching()]},
    "noise": {"create_layers": lambda: [Noise()]},
    "python-random": {"create_layers": lambda: [PythonRandomScale()]},
    "embedding": {"create_layers": lambda: [Lookup()]},
    "hook": {"create_layers": create_hooked_layers},
    "unused-parameter": {"create_layers": lambda: [UnusedParameter()]},
    "mixing-predictions": {"create_layers": lambda: [BatchCentering(in_evaluation=True)]},
    "cumulative-batch-norm": {"create_layers": lambda: [nn.BatchNorm1d(16, momentum=None)]},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_stacked_optimizer_matches_compete(name, check_stacked):
    check_stacked([create_agent(optimizer=OPTIMIZERS[name], lr=0.01)] * 2)


@pytest.mark.parametrize("name", LAYERS)
def test_stacked_layer_matches_compete(name, check_stacked):
    check_stacked([create_agent(LAYERS[name])] * 2, seed_size=5)  # Some batches have one row.


@pytest.mark.parametrize("name", LOSSES)
def test_stacked_loss_matches_compete(name, check_stacked):
    check_stacked([create_agent(loss=LOSSES[name])] * 2)


@pytest.mark.parametrize("loss", [None, nn.HuberLoss(delta=0.1), lambda a, b: (a - b).abs().max()])
def test_stacked_regression_matches_compete(loss, check_stacked):
    check_stacked([create_agent(output_count=1, loss=loss, lr=0.02)] * 2, NUMBERS)


def test_stacked_single_logit_matches_compete_under_brier_score(check_stacked):
    check_stacked([create_agent(output_count=1)] * 2, TWO_LABELS, quality="brier")


@pytest.mark.parametrize(
    "rules",
    [
        {"seed_size": 0, "permute_labels": True},
        {"delay": 3, "label_noise": 0.3, "alliances": [[0, 1]]},
        {"choice": ce.Reputation(5), "evaluate_losers": False},
        {"price": ce.PerOutput(lambda x, target, output: output / 10), "record_predictions": True},
        {"feedback": lambda event, rng: [ce.Feedback(0, 1)] * 9 + [ce.Feedback(event.winner, delay=2)]},
        {"feedback": "iid", "seed_size": ce.PerAgent([3, 20, 9])},
    ],
)
def test_stacked_run_matches_compete_under_feedback_rules(rules, check_stacked):
    check_stacked([create_agent()] * 3, **rules)


@pytest.mark.parametrize("images", [PIXELS, PIXELS / 255], ids=["uint8", "float64"])
def test_stacked_run_on_images_matches_compete(images, check_stacked):
    def create_module():
        layers = PixelScaling(), nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3)
        return nn.Sequential(*layers).double()

    options = {"optimizer": optim.SGD, "lr": 0.1} | SCHEDULE
    data = ce.Dataset(images, X[:, :3].argmax(1))
    agents = [ce.TorchAgent(create_module, **options), ce.TorchAgent(**options | {"lr": 1e-6})]
    for actual, expected in check_stacked(agents[:1], data) + check_stacked(agents[1:], data, tolerance=1e-4):
        np.testing.assert_array_equal(
            *(r.agents[0]._samples.take_inputs(np.arange(9)) for r in (actual, expected))
        )


@pytest.mark.parametrize(
    ("inputs", "module"),
    [
        (sparse.csr_array(X), None),
        (["a" * index for index in range(len(X))], lambda: nn.Sequential(LengthEncoding(), nn.Linear(1, 3))),
    ],
    ids=["sparse", "texts"],
)
def test_run_on_other_inputs_has_identical_results(inputs, module, monkeypatch):
    monkeypatch.setattr("compete_env.data.arrays.MAX_CELLS", 1000)  # A small matrix would be made dense.
    data, agents = ce.Dataset(inputs, X[:, :3].argmax(1)), [ce.TorchAgent(module, **SCHEDULE)] * 2
    result, _ = ce.compete_many(data, agents, seeds=[3, 5], rounds=12)
    assert_same_run(result, ce.compete(data, agents, seed=3, rounds=12), tolerance=0)


def test_generation_has_identical_results():
    class Echo:
        def learn(self, X, y):
            pass

        def predict(self, X):
            return X

    data = ce.Dataset([str(index) for index in range(100)], None, task="generation")
    rules = {"rounds": 12, "quality": ce.PerOutput(lambda prompt, target, output: int(output))}
    result, _ = ce.compete_many(data, [Echo] * 2, seeds=[3, 5], **rules)
    assert_same_run(result, ce.compete(data, [Echo] * 2, seed=3, **rules), tolerance=0)


def test_cached_outputs_are_refilled_between_distant_retrainings(check_stacked):
    check_stacked([create_agent(retrain_every=290)], rounds=320, quality="brier")


def test_mixed_lineup_matches_compete_with_history(check_stacked):
    agents = {
        "knn": ce.KNN(),
        "slow": create_agent(lr=0.01),
        "fast": create_agent(),
        "sigmoid": create_agent(lambda: [nn.Sigmoid()]),
        "mlp": ce.MLP(retrain_every=4),
    }
    for actual, expected in check_stacked(agents, record_every=8):
        assert actual.history.equals(expected.history)
        assert str(actual) == str(expected)


def test_agents_with_different_attributes_use_different_stacks(check_stacked):
    check_stacked([create_agent(lambda: [nn.LeakyReLU(torch.rand(()).item())])] * 2)


def test_returned_agent_continues_with_its_optimizer_state(check_stacked):
    for results in check_stacked([create_agent(optimizer=optim.Adam, lr=0.01)]):
        for result in results:
            result.agents[0].learn(X[:4], np.arange(4) % 3)
        assert_same_run(*results, tolerance=1e-4)


def test_default_agent_is_stacked_in_float32(unstacked_retrainings):
    agents = [ce.TorchAgent(epochs=3)]
    result, _ = ce.compete_many(LABELS, agents, seeds=[1, 5], rounds=70)
    assert unstacked_retrainings == []
    assert_same_run(result, ce.compete(LABELS, agents, seed=1, rounds=70), tolerance=1e-4)


@pytest.mark.parametrize("name", UNSTACKABLE_OPTIONS)
def test_unstackable_agent_has_identical_results(name, unstacked_retrainings):
    agents = [create_agent(**UNSTACKABLE_OPTIONS[name])] * 2
    random.seed(0)
    result, _ = ce.compete_many(LABELS, agents, seeds=[3, 5], rounds=12)
    assert set(unstacked_retrainings) >= set(result.agents)
    random.seed(0)
    assert_same_run(result, ce.compete(LABELS, agents, seed=3, rounds=12), tolerance=0)


def test_single_run_is_not_stacked(unstacked_retrainings):
    (result,) = ce.compete_many(LABELS, [create_agent()], seeds=[3], rounds=12)
    assert set(unstacked_retrainings) == set(result.agents)


def test_loss_with_shared_state_is_called_as_in_compete():
    row_counts = []

    def record_loss(outputs, targets):
        row_counts.append(len(targets))
        return functional.cross_entropy(outputs, targets)

    ce.compete_many(LABELS, [create_agent(loss=record_loss)], seeds=[0, 0], rounds=8)
    actual, row_counts[:] = row_counts.copy(), []
    ce.compete(LABELS, [create_agent(loss=record_loss)], seed=0, rounds=8)
    assert actual == 2 * row_counts


def test_convolutional_wide_and_trained_agents_have_identical_results_on_cpu():
    agents = [
        create_agent(LAYERS["convolution"]),
        create_agent(lambda: [nn.Linear(16, 20_000), nn.Linear(20_000, 16)], lr=1e-4),
        ce.Trained(create_agent()),
    ]
    result, _ = ce.compete_many(LABELS, agents, seeds=[3, 5], rounds=12)
    assert_same_run(result, ce.compete(LABELS, agents, seed=3, rounds=12), tolerance=0)


@pytest.mark.parametrize(
    ("data", "agent"), [(LABELS, ce.KNN()), (ce.Preferences.low_rank(), ce.MatrixFactorization())]
)
def test_other_agents_have_identical_results(data, agent):
    results = ce.compete_many(data, iter([agent] * 2), seeds=iter(SEEDS), rounds=50)
    for seed, result in zip(SEEDS, results, strict=True):
        assert_same_run(result, ce.compete(data, [agent] * 2, seed=seed, rounds=50), tolerance=0)


def test_run_with_dropout_does_not_depend_on_other_seeds(monkeypatch, unstacked_retrainings):
    monkeypatch.setattr(group, "is_worth_stacking", lambda agent: True)
    agents = [create_agent(lambda: [nn.Dropout(0.3), *create_image_layers(nn.Dropout2d())])] * 2
    run_seeds = partial(ce.compete_many, LABELS, agents, rounds=ROUNDS)
    rng_state = torch.get_rng_state()
    together = run_seeds(seeds=range(5))
    assert_same_run(run_seeds(seeds=[3])[0], together[3], tolerance=1e-8)
    monkeypatch.setattr(many, "_MAX_ACTIVE_RUNS", 2)
    for actual, expected in zip(run_seeds(seeds=range(4, -1, -1)), reversed(together), strict=True):
        assert_same_run(actual, expected, tolerance=1e-8)
    assert unstacked_retrainings == []
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_stacked_dropout_draws_new_mask_in_every_step(unstacked_retrainings):
    def create_module():
        layer = nn.Linear(16, 1, bias=False).double()
        nn.init.zeros_(layer.weight)
        return nn.Sequential(nn.Dropout(0.75), layer)

    # Each of the 400 steps adds its mask, scaled by 4 / 400, to the weights.
    options = {"optimizer": optim.SGD, "lr": 1 / 400, "batch_size": 1, "epochs": 400}
    agent = ce.TorchAgent(create_module, loss=lambda outputs, _: -outputs.sum(), **options)
    data = ce.Dataset(1 + X / 1e4, X[:, 0])
    results = ce.compete_many(data, [agent], seeds=range(8), rounds=1, seed_size=1)
    weights = torch.cat([result.agents[0].model[1].weight for result in results])
    assert unstacked_retrainings == []
    assert weights.mean().item() == pytest.approx(1, abs=0.03)
    assert weights.var(0).mean().item() == pytest.approx(3 / 400, rel=0.4)


def test_keyed_dropout_masks_are_independent_and_cover_whole_channels():
    ones = torch.ones(100, 100, 2, 2)
    with KeyedDropout(torch.tensor(1)):
        first, second = functional.dropout(ones, 0.2), functional.dropout(ones, 0.2)
        channels = functional.dropout2d(ones, 0.2)
    assert first.unique().tolist() == [0, 1.25]
    assert (first * second).mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(channels.amin((2, 3)), channels.amax((2, 3)))
    assert channels.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("name", ["in-place", "convolution"])
def test_divergence_error_names_seed_seat_and_round(name, monkeypatch):
    monkeypatch.setattr(group, "is_worth_stacking", lambda agent: True)

    def compute_loss(outputs, targets):
        return ((outputs - targets) ** 2 / (targets - 100)).mean().abs()

    data = ce.Dataset(X, np.where(np.arange(len(X)) % 60 == 30, 100, X[:, 0]))
    agents = [create_agent(LAYERS[name], output_count=1, loss=compute_loss)]
    errors = {}
    for seed in range(6):
        try:
            ce.compete(data, agents, seed=seed, rounds=ROUNDS)
        except ce.AgentError as error:
            errors[seed] = error
    failing_seed = max(errors)
    seeds = [seed for seed in range(6) if seed not in errors]
    assert seeds
    with pytest.raises(ce.AgentError) as raised:
        ce.compete_many(data, agents, seeds=[*seeds, failing_seed], rounds=ROUNDS)
    assert str(raised.value) == f"in the run with seed {failing_seed}, {errors[failing_seed]}"
    assert isinstance(raised.value.__cause__, FloatingPointError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"seeds": 16}, r"range\(16\)"), ({"seeds": [0, None]}, "None"), ({"seeds": [0], "seed": 1}, "seed=1")],
)
def test_invalid_seeds_are_rejected(arguments, message):
    with pytest.raises(TypeError, match=message):
        ce.compete_many(LABELS, [ce.KNN()], **arguments)
