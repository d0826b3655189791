"""`PerOutput`, `record_predictions` and `evaluate_losers` on numeric tasks."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compete_env as ce


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    return ce.Dataset(X, X[:, :3].argmax(1))


class CountingKNN:
    """A deterministic agent that counts the rows for which it predicts."""

    def __init__(self):
        self.X, self.y, self.row_count = np.zeros((1, 4)), np.zeros(1, int), 0

    def learn(self, X, y):
        self.X, self.y = np.vstack([self.X, X]), np.append(self.y, y)

    def predict(self, X):
        self.row_count += len(X)
        return self.y[((X[:, None] - self.X) ** 2).sum(2).argmin(1)]


class PureCountingKNN(CountingKNN):
    pure_predict = True


def is_correct(features, label, prediction):
    return label == prediction


def price_by_label(features, label, prediction):
    return 0.1 * prediction


@pytest.mark.parametrize("permute_labels", [False, True])
def test_per_output_accuracy_equals_built_in_quality(data, permute_labels):
    settings = {"seed": 1, "rounds": 100, "permute_labels": permute_labels}
    expected = ce.compete(data, [ce.KNN(), CountingKNN()], **settings)
    actual = ce.compete(data, [ce.KNN(), CountingKNN()], quality=ce.PerOutput(is_correct), **settings)
    assert np.array_equal(actual.winners, expected.winners)
    assert actual.measures() == expected.measures()
    assert np.array_equal(
        ce.evaluate(data, actual.agents, quality=actual.rules.quality), actual.population_quality
    )


def test_constant_per_output_amounts_equal_numbers(data):
    def create_constant(value):
        return ce.PerOutput(lambda features, label, prediction: value)

    agents = [ce.KNN()] * 2
    expected = ce.compete(data, agents, seed=0, price=ce.PerAgent([0.5, 0.2]), cost=0.1)
    price = ce.PerAgent([create_constant(0.5), 0.2])
    actual = ce.compete(data, agents, seed=0, price=price, cost=create_constant(0.1))
    assert np.array_equal(actual.winners, expected.winners)
    assert np.array_equal(actual.rewards, expected.rewards)
    assert actual.user_surplus == expected.user_surplus


@pytest.mark.parametrize("permute_labels", [False, True])
def test_per_output_gets_each_real_output_once_with_its_row(data, permute_labels):
    calls = []

    def record_call(features, label, prediction):
        calls.append((features.tolist(), label, prediction))
        return 0.0

    market = ce.Competition(
        data,
        [PureCountingKNN()] * 3,
        rounds=40,
        seed=0,
        price=ce.PerOutput(record_call),
        record_predictions=True,
        permute_labels=permute_labels,
    )
    result = market.run(15).leave(1).run().result()
    table = result.predictions
    rows = result.users[table["round"]]
    assert len(table) == 3 * 15 + 2 * 25
    assert calls == list(zip(data.features[rows].tolist(), data.targets[rows], table["prediction"]))
    assert np.array_equal(table["quality"], table["prediction"] == data.targets[rows])
    assert np.array_equal(table["row_id"], data.row_ids[rows])


def test_recorded_predictions_account_for_rewards_and_surplus(data):
    agents = {"a": ce.KNN(), "b": ce.KNN(3)}
    rules = {"price": ce.PerOutput(price_by_label), "cost": 0.05, "outside_option": 0.5, "seed": 0}
    result = ce.compete(data, agents, record_predictions=True, **rules)
    table = result.predictions
    assert list(table) == ["round", "row_id", "seat", "prediction", "quality", "price", "won"]
    assert np.array_equal(result.winners, ce.compete(data, agents, **rules).winners)
    assert np.allclose(table["price"], 0.1 * table["prediction"])
    won = table[table["won"]]
    assert np.array_equal(won["round"], np.flatnonzero(result.winners >= 0))
    assert np.allclose((won["price"] - 0.05).groupby(won["seat"]).sum(), result.rewards)
    assert np.allclose(table.groupby("seat")["quality"].mean(), result.agent_quality)
    assert result.user_surplus == pytest.approx(result.user_quality - won["price"].sum() / result.rounds)


def test_recorded_probabilities_are_by_true_label(data):
    result = ce.compete(
        data, [ce.KNN(5)] * 2, rounds=30, seed=2, quality="log", permute_labels=True, record_predictions=True
    )
    table = result.predictions
    labels = data.targets[result.users[table["round"]]]
    probabilities = np.stack(table["prediction"])[np.arange(len(table)), labels]
    assert result.label_names.tolist() != [0, 1, 2]
    assert np.allclose(table["quality"], np.log(np.maximum(probabilities, 1e-7)))


def test_earlier_result_and_copy_keep_their_own_predictions(data):
    market = ce.Competition(data, [ce.KNN()] * 2, rounds=20, seed=0, record_predictions=True)
    assert market.result().predictions.empty
    early, clone = market.run(5).result(), market.copy()
    final = market.run().result()
    assert len(early.predictions) == 10
    assert clone.run().result().predictions.equals(final.predictions)
    with pytest.raises(ValueError, match="record_predictions=True"):
        ce.compete(data, [ce.KNN()], rounds=5).predictions  # noqa: B018


class NoisyPrice:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, features, label, prediction):
        return self.rng.random()


def test_stateful_per_output_continues_through_events_and_pickling(data):
    settings = {"rounds": 60, "seed": 0, "price": ce.PerOutput(NoisyPrice())}
    expected = ce.compete(data, [ce.KNN()] * 2, **settings)
    market = ce.Competition(data, [ce.KNN()] * 2, **settings).run(20).change(delay=0)
    actual = pickle.loads(pickle.dumps(market.run(20).copy())).run().result()
    assert np.array_equal(actual.winners, expected.winners)


def test_entrant_and_change_take_per_output_prices(data):
    market = ce.Competition(data, [ce.KNN()], rounds=30, seed=0, price=0.5, record_predictions=True)
    market.run(10).enter(ce.KNN(), name="entrant", price=ce.PerOutput(price_by_label))
    table = market.run(10).change(price=0.3).run().result().predictions
    is_per_output = (table["seat"] == "entrant") & (table["round"] < 20)
    constant_prices = np.where(table["round"] < 20, 0.5, 0.3)
    assert np.allclose(table["price"], np.where(is_per_output, 0.1 * table["prediction"], constant_prices))


@given(
    seed=st.integers(0, 99),
    rules=st.fixed_dictionaries(
        {},
        optional={
            "alpha": st.sampled_from([0, 8, np.inf, ce.PerUser(lambda rng, size: rng.normal(4, 2, size))]),
            "outside_option": st.just(0.6),
            "switching_cost": st.just(0.3),
            "delay": st.just(3),
            "feedback": st.sampled_from(["iid", "all"]),
            "quality": st.sampled_from(["brier", ce.PerOutput(is_correct), lambda y, labels: labels == y]),
            "reward": st.just("probability"),
        },
    ),
)
def test_skipping_losers_keeps_the_winners(data, seed, rules):
    def run_market(evaluate_losers):
        market = ce.Competition(
            data,
            [CountingKNN(), PureCountingKNN(), ce.KNN(3)],
            rounds=50,
            seed=seed,
            choice=ce.Reputation(5, 0.1, initial_score=1),
            price=ce.PerAgent([0.1, 0.2, 0]),
            replace=True,
            evaluate_losers=evaluate_losers,
            record_predictions=True,
            **rules,
        )
        market.run(10).enter(CountingKNN(), price=0.1)
        return market.run(10).leave(2).run(10).change(epsilon=0.3).copy().run().result()

    expected, actual = run_market(True), run_market(False)
    assert np.array_equal(actual.winners, expected.winners)
    assert np.array_equal(actual.qualities, expected.qualities)
    assert np.array_equal(actual.rewards, expected.rewards)
    assert actual.predictions["won"].all()
    for seat in (0, 1, 3):
        served_qualities = actual.qualities[actual.winners == seat]
        assert actual.agents[seat].row_count == len(served_qualities)
        expected_quality = served_qualities.mean() if len(served_qualities) else np.nan
        assert actual.agent_quality[seat] == pytest.approx(expected_quality, nan_ok=True)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"choice": None}, "needs choice=Reputation"),
        ({"price": ce.PerAgent([ce.PerOutput(price_by_label), 0])}, "needs constant prices"),
        ({"price": 1, "cost": ce.PerOutput(price_by_label), "reward": "probability"}, "needs constant costs"),
    ],
)
def test_skipping_losers_is_refused_if_their_outputs_matter(data, rules, message):
    with pytest.raises(ValueError, match=message):
        ce.compete(data, [ce.KNN()] * 2, evaluate_losers=False, **{"choice": ce.Reputation()} | rules)


@pytest.mark.parametrize("rule", ["quality", "price", "cost"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, None, "1", [1, 2], KeyError("boom")])
def test_invalid_per_output_names_seat_round_and_row_id(data, rule, value):
    users = ce.compete(data, [ce.KNN()], rounds=5, seed=0).users

    def fail_for_fourth_user(features, label, prediction):
        if not np.array_equal(features, data.features[users[3]]):
            return 0
        if isinstance(value, Exception):
            raise value
        return value

    rules = {"price": 1, rule: ce.PerOutput(fail_for_fourth_user)}
    message = (
        rf"{rule}=PerOutput\(fail_for_fourth_user\) .* agent_0 at round 3 \(row ID {data.row_ids[users[3]]}\)"
    )
    with pytest.raises(RuntimeError if isinstance(value, Exception) else ValueError, match=message):
        ce.compete(data, [ce.KNN()], rounds=5, seed=0, **rules)


def test_bare_function_as_price_names_per_output(data):
    with pytest.raises(ValueError, match=r"pass price=PerOutput\(function\)"):
        ce.compete(data, [ce.KNN()], price=price_by_label)


def test_pricing_environment_deducts_per_output_cost(data):
    def play_episode(cost):
        env = ce.pricing_env(data, prices=None, cost=cost, max_cycles=30)
        return ce.play(env, [ce.baselines.ConstantPrice(0.5, prices=None)] * 2, seed=0).rewards

    assert np.array_equal(
        play_episode(ce.PerOutput(lambda features, label, prediction: 0.1)), play_episode(0.1)
    )
