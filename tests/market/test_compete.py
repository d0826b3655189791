"""`compete`: agreement with the paper's code, argument validation and error messages."""

import numpy as np
import pytest
from markets import CLASSIFICATION_DATA, PREFERENCES, REGRESSION_DATA, ConstantPredictor

import compete_env as ce

# n_agents, alpha, feedback, then (mean, standard error) of user quality and of population accuracy in the
# paper authors' code.
ADULT_EXPECTED = [
    (1, 0, "winner", (0.776, 0.004), (0.779, 0.003)),
    (4, 0, "winner", (0.768, 0.004), (0.774, 0.002)),
    (4, 2, "winner", (0.914, 0.002), (0.762, 0.002)),
    (4, 8, "winner", (0.984, 0.002), (0.737, 0.003)),
    (4, 8, "iid", (0.955, 0.002), (0.773, 0.002)),
    (16, 8, "winner", (0.9986, 0.0002), (0.723, 0.005)),
]


@pytest.mark.parametrize(
    ("n_agents", "alpha", "feedback", "user_quality", "population_quality"), ADULT_EXPECTED
)
def test_compete_matches_authors_code_on_adult(
    real_data, n_agents, alpha, feedback, user_quality, population_quality
):
    adult = ce.load("adult")
    data = ce.Dataset(adult.X, adult.y, test=(adult.X_test[:4000], adult.y_test[:4000]))
    results = [
        ce.compete(data, [ce.KNN()] * n_agents, alpha=alpha, feedback=feedback, seed=seed)
        for seed in range(20)
    ]
    actual = np.array([(result.user_quality, result.population_quality.mean()) for result in results])
    for values, (expected, standard_error) in zip(actual.T, (user_quality, population_quality)):
        assert abs(values.mean() - expected) < 3 * np.hypot(standard_error, values.std(ddof=1) / np.sqrt(20))


class FaultyAgent(ConstantPredictor):
    """From round 4, `predict` returns `prediction`, or raises it if it is an exception."""

    predict_count = 0

    def predict(self, X):
        self.predict_count += 1
        if self.predict_count > 4 and isinstance(self.prediction, Exception):
            raise self.prediction
        return self.prediction if self.predict_count > 4 else [0]


def run_in_parallel_env(data, agents):
    return ce.play(ce.parallel_env(data, n_agents=len(agents)), agents)


@pytest.mark.parametrize("run_market", [ce.compete, run_in_parallel_env])
@pytest.mark.parametrize(
    ("prediction", "error", "message"),
    [
        (
            KeyError("oops"),
            ce.AgentError,
            r"agent_1 \(FaultyAgent\) raised KeyError in predict at round 4.*: 'oops'",
        ),
        (
            [0, 1],
            ValueError,
            r"agent_1 \(FaultyAgent\) returned shape \(2,\), not \(1,\), from predict at round 4",
        ),
        (["cat"], ValueError, r"agent_1 .*'cat'.* at round 4"),
        ([3], ValueError, "agent_1 gave 3 at round 4, but it must be a whole number from 0 to 2"),
        ([np.nan], ValueError, "agent_1 gave nan at round 4"),
    ],
)
def test_agent_error_names_seat_and_round(run_market, prediction, error, message):
    with pytest.raises(error, match=message):
        run_market(CLASSIFICATION_DATA, [ce.KNN(), FaultyAgent(prediction)])


@pytest.mark.parametrize(
    ("data", "agents", "error", "message"),
    [
        (CLASSIFICATION_DATA, [], ValueError, "at least one agent"),
        (CLASSIFICATION_DATA, ce.KNN(), TypeError, "must be a list"),
        (
            CLASSIFICATION_DATA,
            [ce.KNN(), ce.OLS()],
            ValueError,
            "agent_1 .* OLS does regression, but the task is classification",
        ),
        (REGRESSION_DATA, [ce.Logistic()], ValueError, "Logistic does classification"),
        (CLASSIFICATION_DATA, [ce.Thompson()], TypeError, "no predict"),
        (PREFERENCES, [ce.KNN()], TypeError, "no recommend"),
        (CLASSIFICATION_DATA, [ce.KNN()] * 10_001, ValueError, "at most 10,000 agents"),
        (np.zeros((3, 3)), [ce.KNN()], TypeError, "must be a Dataset"),
    ],
)
def test_compete_rejects_invalid_arguments(data, agents, error, message):
    with pytest.raises(error, match=message):
        ce.compete(data, agents)


def test_progress_is_monotonic_and_ends_at_last_round():
    for data, agent in (
        (CLASSIFICATION_DATA, ce.KNN()),
        (CLASSIFICATION_DATA, ConstantPredictor()),
        (PREFERENCES, ce.Greedy()),
    ):
        reports = []
        ce.compete(data, [agent], rounds=200, progress=lambda *report, log=reports: log.append(report))
        assert reports == sorted(reports)
        assert reports[-1] == (200, 200)


def test_evaluate_does_not_modify_agents():
    agent = FaultyAgent(KeyError())
    data = ce.Dataset(
        CLASSIFICATION_DATA.X, CLASSIFICATION_DATA.y, test=(CLASSIFICATION_DATA.X_test[:1], [0])
    )
    assert ce.evaluate(data, [agent, ConstantPredictor(1)]).tolist() == [1, 0]
    assert agent.predict_count == 0


@pytest.mark.parametrize(
    ("data", "agents", "settings", "message"),
    [
        (CLASSIFICATION_DATA, [ce.KNN()], {"rounds": 10**8, "replace": True}, "rounds must be"),
        (
            "digits",
            [ce.KNN()] * 500,
            {"rounds": 10**5, "replace": True, "feedback": "all"},
            "rounds of KNN would need",
        ),
        ("digits", [ce.MLP(10**5)] * 100, {}, "100 networks of .* would need"),
        (ce.Preferences.low_rank(1000, 1000), [ce.Greedy()] * 600, {}, "600 recommenders of .* would need"),
    ],
)
def test_compete_rejects_runs_that_exceed_round_or_memory_limits(data, agents, settings, message):
    with pytest.raises(ValueError, match=message):
        ce.compete(data, agents, **settings)
