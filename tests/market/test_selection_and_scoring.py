"""Custom `choice` objects, prices, switching costs, proper scoring rules, and the related measures."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markets import CLASSIFICATION_DATA, REGRESSION_DATA, ConstantPredictor, make_dataset, play_unbatched
from scipy.special import lambertw
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import compete_env as ce


class SoftmaxChoice:
    def __init__(self, alpha, outside_option=-np.inf):
        self.alpha = alpha
        self.outside_option = outside_option

    def probabilities(self, qualities, user, round):
        weights = np.exp(self.alpha * np.r_[qualities, self.outside_option])
        return weights[:-1] / weights.sum()


@given(
    st.integers(0, 1000),
    st.sampled_from([CLASSIFICATION_DATA, REGRESSION_DATA]),
    st.sampled_from([None, 0.3]),
)
def test_softmax_choice_object_matches_built_in_softmax(seed, data, outside_option):
    def get_winners(**rules):
        market = ce.Competition(
            data, [ce.KNN(), ce.MLP(), ce.KNN(3)], rounds=200, seed=seed, epsilon=0.1, **rules
        )
        market.run(80).leave(0).run(40).enter(ce.KNN())
        return market.run().result().winners

    choice = SoftmaxChoice(3) if outside_option is None else SoftmaxChoice(3, outside_option)
    np.testing.assert_array_equal(
        get_winners(choice=choice), get_winners(alpha=3, outside_option=outside_option)
    )


def test_choice_object_receives_task_qualities_and_outcomes():
    calls = []

    class RecordingChoice:
        def reset(self, task, rng):
            calls.append((task.n_users, task.n_agents))

        def probabilities(self, qualities, user, round):
            calls.append((qualities.tolist(), user, round))
            return [0, round % 2]

        def learn(self, user, seat, quality):
            calls.append((user, seat, quality))

    result = (
        ce.Competition(
            CLASSIFICATION_DATA, [ConstantPredictor(1)] * 2, rounds=2, seed=0, choice=RecordingChoice()
        )
        .leave(0)
        .run()
        .result()
    )
    first_user, second_user = result.users
    first_quality, second_quality = CLASSIFICATION_DATA.targets[result.users] == 1
    expected_calls = [
        (400, 2),
        ([-np.inf, first_quality], first_user, 0),
        (first_user, -1, np.nan),
        ([-np.inf, second_quality], second_user, 1),
        (second_user, 1, second_quality),
    ]
    np.testing.assert_equal(calls, expected_calls)
    assert result.served == 0.5
    assert result.served_user_quality == second_quality
    assert result.user_quality == result.user_surplus == second_quality / 2


class RandomPredictor(ConstantPredictor):
    def reset(self, task, rng):
        self.rng = rng

    def predict(self, X):
        return self.rng.integers(3, size=len(X))


@pytest.mark.parametrize(
    ("invalid_value", "message"),
    [
        ([-0.1, 0.5, 0], "negative"),
        ([np.nan, 0.5, 0], "not finite"),
        ([np.inf, 0, 0], "not finite"),
        ([0.6, 0.5, 0], "more than 1"),
        ([0.3, 0.3, 0.3], "absent"),
        ([0.5, 0.5], "3 numbers"),
        (0.1, "3 numbers"),
        (None, "3 numbers"),
    ],
)
def test_invalid_choice_probabilities_leave_market_unchanged(invalid_value, message):
    class FaultyChoice(SoftmaxChoice):
        def probabilities(self, qualities, user, round):
            return invalid_value if round == 70 else super().probabilities(qualities, user, round)

    def create_market(**rules):
        return ce.Competition(
            CLASSIFICATION_DATA, [RandomPredictor(), ce.KNN(), ce.KNN()], rounds=150, seed=0, **rules
        ).leave(2)

    faulty_market = create_market(choice=FaultyChoice(2))
    with pytest.raises(ValueError, match=f"round 70, but .*{message}"):
        faulty_market.run()
    assert faulty_market.round == 70
    np.testing.assert_array_equal(
        faulty_market.change(choice=None).run().result().winners, create_market().run().result().winners
    )


ALL_ZEROS_DATA = ce.Dataset(CLASSIFICATION_DATA.features, np.zeros(400, int), classes=[0, 1])


def compute_profits(prices):
    rules = {
        "alpha": 4,
        "outside_option": -1,
        "reward": "probability",
        "cost": 1,
        "price": ce.PerAgent(prices),
    }
    return ce.compete(ALL_ZEROS_DATA, [ConstantPredictor(0)] * 2, rounds=10, seed=0, **rules).rewards / 10


def test_profits_match_logit_bertrand_equilibrium():
    nash_price = 1.4729
    cartel_price = 1 + (1 + lambertw(2 * np.exp(3)).real) / 4
    assert cartel_price == pytest.approx(1.9250, abs=1e-4)
    assert compute_profits([nash_price, nash_price]) == pytest.approx([0.2229] * 2, abs=1e-4)
    assert compute_profits([cartel_price, cartel_price]) == pytest.approx([0.3375] * 2, abs=1e-4)
    assert (
        max(compute_profits([nash_price + step, nash_price])[0] for step in (-0.02, 0.02))
        < compute_profits([nash_price, nash_price])[0]
    )


def test_highest_net_utility_wins_and_earns_margin():
    rules = {"price": ce.PerAgent([0.2, 0.6]), "cost": 0.1, "outside_option": 0.5, "alpha": np.inf}
    result = ce.compete(CLASSIFICATION_DATA, [ConstantPredictor(0), ConstantPredictor(1)], seed=0, **rules)
    is_class_0 = CLASSIFICATION_DATA.targets[result.users] == 0
    np.testing.assert_array_equal(result.winners, np.where(is_class_0, 0, -1))
    assert result.rewards == pytest.approx([0.1 * is_class_0.sum(), 0])
    assert result.served == is_class_0.mean()
    assert result.user_surplus == pytest.approx(np.where(is_class_0, 0.8, 0.5).mean())
    assert f"served {is_class_0.mean():.3f}, user surplus" in str(result)


def test_equal_net_utilities_tie_despite_rounding():
    result = ce.compete(
        ALL_ZEROS_DATA,
        [ConstantPredictor(0), ConstantPredictor(1)],
        seed=0,
        alpha=np.inf,
        price=ce.PerAgent([1.3, 0.3]),
    )
    assert 0.4 < result.market_share[0] < 0.6


def test_per_group_alpha_applies_to_each_group():
    alpha = ce.PerGroup("side", {"east": np.inf, "west": -np.inf})
    data = ce.Dataset(
        CLASSIFICATION_DATA.features,
        np.zeros(400, int),
        classes=[0, 1],
        groups={"side": ["east", "west"] * 200},
    )
    result = ce.compete(data, [ConstantPredictor(0), ConstantPredictor(1)], seed=0, alpha=alpha)
    np.testing.assert_array_equal(result.winners, data.groups["side"].codes[result.users])


def test_high_switching_cost_keeps_users_with_first_seat():
    frame = ce.compete(
        CLASSIFICATION_DATA, [ce.KNN()] * 3, seed=0, replace=True, switching_cost=50
    ).to_frame()
    assert frame.groupby("user")["winner"].nunique().max() == 1
    assert frame["winner"].nunique() == 3


@pytest.mark.parametrize(
    ("data", "rules", "message"),
    [
        (CLASSIFICATION_DATA, {"switching_cost": 1}, "needs replace=True"),
        (
            CLASSIFICATION_DATA,
            {"switching_cost": 1, "replace": True, "choice": SoftmaxChoice(1)},
            "switching_cost belongs to the softmax",
        ),
        (CLASSIFICATION_DATA, {"alpha": 3, "choice": SoftmaxChoice(1)}, "alpha belongs to the softmax"),
        (CLASSIFICATION_DATA, {"cost": 1}, "cost needs a price"),
        (CLASSIFICATION_DATA, {"price": np.nan}, "price must be a finite"),
        (CLASSIFICATION_DATA, {"price": ce.PerAgent([1])}, "price is a PerAgent of 1"),
        (CLASSIFICATION_DATA, {"alpha": ce.PerGroup("side", {"east": 1})}, "none for 'west'"),
        (CLASSIFICATION_DATA, {"alpha": ce.PerGroup("side", {"north": 1})}, "no group 'north'"),
        (CLASSIFICATION_DATA, {"alpha": ce.PerGroup("side", {"east": [1, 2]})}, "alpha must be a number"),
        (CLASSIFICATION_DATA, {"bias": ce.PerGroup("side", {"east": 1})}, "bias must be"),
        (REGRESSION_DATA, {"quality": "brier"}, "is for labels"),
    ],
)
def test_invalid_price_or_choice_rule_error_names_rule(data, rules, message):
    with pytest.raises(ValueError, match=message):
        ce.compete(data, [ce.KNN()] * 2, **rules)


@pytest.mark.parametrize("agent", [ce.KNN(5), ce.Logistic(), GaussianNB(), LogisticRegression()])
def test_proper_scores_match_sklearn_metrics(agent):
    result = ce.compete(CLASSIFICATION_DATA, [agent], seed=0, quality="brier", seed_size=20)
    probabilities = result.agents[0].predict_proba(CLASSIFICATION_DATA.X_test)
    brier = sum(
        brier_score_loss(CLASSIFICATION_DATA.y_test == label, probabilities[:, label]) for label in range(3)
    )
    assert result.population_quality == pytest.approx([-brier])
    expected = np.log(np.maximum(probabilities[np.arange(100), CLASSIFICATION_DATA.y_test], 1e-7)).mean()
    assert ce.evaluate(CLASSIFICATION_DATA, result.agents, quality="log") == pytest.approx([expected])
    if probabilities.min() > 1e-7:
        assert expected == pytest.approx(-log_loss(CLASSIFICATION_DATA.y_test, probabilities))


@pytest.mark.parametrize("quality", ["brier", "log"])
def test_sklearn_models_score_equally_in_compete_and_env(quality):
    agents = [LogisticRegression(), LogisticRegression(), GaussianNB()]
    rules = {"alpha": np.inf, "feedback": "all", "seed_size": 0}
    compete_result = ce.compete(CLASSIFICATION_DATA, agents, rounds=150, seed=0, quality=quality, **rules)
    env_result = play_unbatched(
        ce.parallel_env(CLASSIFICATION_DATA, n_agents=3, max_cycles=150, quality=quality, **rules),
        agents,
        seed=0,
    )
    np.testing.assert_array_equal(compete_result.qualities, env_result.qualities)
    np.testing.assert_array_equal(compete_result.winners, env_result.winners)


@pytest.mark.parametrize("n_rows", [3, 200])
def test_knn_predict_proba_matches_sklearn_vote_shares(n_rows):
    agent = ce.KNN(7)
    agent.learn(CLASSIFICATION_DATA.X, CLASSIFICATION_DATA.y)
    expected = (
        KNeighborsClassifier(7)
        .fit(CLASSIFICATION_DATA.X, CLASSIFICATION_DATA.y)
        .predict_proba(CLASSIFICATION_DATA.X_test[:n_rows])
    )
    np.testing.assert_allclose(agent.predict_proba(CLASSIFICATION_DATA.X_test[:n_rows]), expected)


def test_agent_without_predict_proba_is_scored_as_one_hot():
    result = ce.compete(CLASSIFICATION_DATA, [ConstantPredictor(1)], seed=0, quality="log")
    np.testing.assert_allclose(
        result.qualities, np.where(CLASSIFICATION_DATA.targets[result.users] == 1, 0, np.log(1e-7))
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.5], "a column for each class"), ([2, -1, 0], "negative"), ([1, 1, 1], "sum to 1")],
)
def test_invalid_predict_proba_error_names_seat_and_round(row, message):
    class InvalidProbabilityAgent(ConstantPredictor):
        def predict_proba(self, X):
            return [row] * len(X)

    with pytest.raises(ValueError, match=f"agent_0 .*{message}.* predict_proba at round 0"):
        ce.compete(CLASSIFICATION_DATA, [InvalidProbabilityAgent()], quality="brier")


def test_proper_score_action_space_is_box_of_class_weights():
    env = ce.parallel_env(CLASSIFICATION_DATA, n_agents=2, quality="brier", alpha=np.inf)
    env.reset(seed=0)
    assert env.action_space("agent_0") == gymnasium.spaces.Box(0, 1, (3,), np.float32)
    for invalid_value in (1, [1, 0], [1, -1, 0], [np.nan, 0, 0]):
        with pytest.raises(ValueError, match=r"agent_1 gave .* a weight for each class"):
            env.step({"agent_0": [1, 1, 1], "agent_1": invalid_value})
    env.step({"agent_0": [0.2, 0.2, 0.2], "agent_1": np.zeros(3)})
    assert env.statistics()["user_quality"] == pytest.approx(-2 / 3)
    vector = gymnasium.make_vec("compete_env/Prediction-v0", 2, data=CLASSIFICATION_DATA, quality="log")
    vector.reset(seed=0)
    with pytest.raises(ValueError, match="each of 3 values"):
        vector.step(np.ones((3, 2)))
    result = ce.play(env, [ce.Policy(lambda observation: [1, 1, 2]), ce.KNN()], seed=0)
    assert result.population_quality[0] == pytest.approx(
        np.where(CLASSIFICATION_DATA.y_test == 2, -0.375, -0.875).mean()
    )


def test_strategy_observations_do_not_depend_on_knn_subclass_or_quality():
    class KNNSubclass(ce.KNN):
        pass

    def collect_observations(learner, **rules):
        env = ce.strategy_env(CLASSIFICATION_DATA, learner=learner, n_agents=2, alpha=0, **rules)
        env.reset(seed=0)
        return [env.step(dict.fromkeys(env.agents, 1))[0]["agent_0"] for _ in range(40)]

    expected = collect_observations(ce.KNN())
    for actual in (collect_observations(KNNSubclass()), collect_observations(ce.KNN(), quality="brier")):
        np.testing.assert_array_equal(actual, expected)


def test_strategy_market_reports_served_share():
    env = ce.strategy_env(CLASSIFICATION_DATA, n_agents=1, render_mode="ansi")
    result = ce.play(env, [ce.baselines.Random(0.05)], seed=0)
    assert env.statistics()["served"] == result.served < 0.1
    assert all("served" in text for text in (str(result), repr(result), env.render()))


def test_niche_index_ignores_uniform_quality_differences():
    data = make_dataset("classification", row_count=20_000)
    data = ce.Dataset(np.c_[data.targets, data.features[:, 0]], data.targets)

    class ConditionallyCorrectAgent(ConstantPredictor):
        pure_predict = True

        def __init__(self, is_correct):
            super().__init__()
            self.is_correct = is_correct

        def predict(self, X):
            return (X[:, 0].astype(int) + ~self.is_correct(X)) % 3

    def compute_indices(*predicates):
        result = ce.compete(
            data, [ConditionallyCorrectAgent(predicate) for predicate in predicates], rounds=1, seed=0
        )
        return result.specialization_index(), result.niche_index()

    assert compute_indices(lambda X: X[:, 1] < 0.9, lambda X: X[:, 1] < 0.3) == pytest.approx(
        (0.3, 0), abs=0.01
    )
    assert compute_indices(*(lambda X, i=i: X[:, 0] == i for i in range(3))) == pytest.approx(
        [2**0.5 / 3] * 2
    )


def test_proper_score_rejects_subclass_that_overrides_only_predict():
    class InvertedKNN(ce.KNN):
        def predict(self, X):
            return 2 - super().predict(X)

    class ConsistentlyInvertedKNN(InvertedKNN):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    with pytest.raises(ValueError, match=r"agent_1 \(InvertedKNN\) replaces predict, but quality='brier'"):
        ce.compete(CLASSIFICATION_DATA, [ce.KNN(), InvertedKNN()], quality="brier")
    qualities = ce.compete(
        CLASSIFICATION_DATA, [ce.KNN(), ConsistentlyInvertedKNN()], quality="brier", alpha=0, seed=0
    ).agent_quality
    assert qualities[0] > qualities[1]
