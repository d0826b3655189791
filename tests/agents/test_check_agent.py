import random
from typing import ClassVar

import numpy as np
import pytest
from river import linear_model, tree
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier

import compete_env as ce

MODELS_BY_ADAPTER = {
    ce.SklearnAgent: [
        SGDClassifier(),
        KNeighborsClassifier(),
        DummyClassifier(strategy="stratified"),
        Ridge(),
    ],
    ce.RiverAgent: [tree.HoeffdingTreeClassifier(), linear_model.LogisticRegression()],
}
BUILT_IN_CLASSES = [
    export
    for export in map(vars(ce).get, ce.__all__)
    if isinstance(export, type) and hasattr(export, "learn") and hasattr(export, "reset")
]


def test_class_discovery_finds_built_in_agents():
    assert {ce.KNN, ce.Thompson, ce.CoverAgent, ce.TorchAgent, ce.RiverAgent} <= set(BUILT_IN_CLASSES)


@pytest.mark.parametrize("agent_class", BUILT_IN_CLASSES)
def test_check_agent_accepts_every_built_in_agent(agent_class):
    if agent_class is ce.TransformedAgent:
        agents = [agent_class(inner, np.sqrt) for inner in (ce.KNN(), ce.OLS())]
    elif agent_class in MODELS_BY_ADAPTER:
        agents = map(agent_class, MODELS_BY_ADAPTER[agent_class])
    else:
        agents = [agent_class()]
    for agent in agents:
        ce.check_agent(agent)


@pytest.mark.parametrize("agent", [ce.KNN(3), ce.MLP(), ce.TorchAgent()])
def test_check_agent_accepts_built_in_regressors(agent):
    ce.check_agent(agent, task="regression")


def test_check_agent_accepts_agent_with_long_retraining_interval():
    ce.check_agent(ce.Logistic(retrain_every=500))


class MajorityPredictor:
    def reset(self, task, rng):
        self.counts = np.zeros(task.n_classes)
        self.rng = rng

    def learn(self, X, y):
        np.add.at(self.counts, y, 1)

    def predict(self, X):
        return np.full(len(X), self.counts.argmax())


class PopularityRecommender:
    def reset(self, task, rng):
        self.clicks = np.zeros(task.n_items)
        self.rng = rng

    def learn(self, user, item, click):
        self.clicks[item] += click - 0.5

    def recommend(self, user):
        return (self.clicks + self.rng.random(len(self.clicks))).argmax()


class SharedStatePredictor(MajorityPredictor):
    shared_batches: ClassVar[list] = []

    def learn(self, X, y):
        self.shared_batches.append(y)

    def predict(self, X):
        return np.full(len(X), len(self.shared_batches) % 3)


def make_subclass(base, **members):
    return type("CustomAgent", (base,), members)


def make_noisy_predictor(draw_noise, **members):
    """Return a `MajorityPredictor` subclass that adds `draw_noise(self)` to its predictions."""

    def predict(self, X):
        return (MajorityPredictor.predict(self, X) + draw_noise(self)) % 3

    return make_subclass(MajorityPredictor, predict=predict, **members)


def learn_last_batch_only(self, X, y):
    self.counts = np.bincount(y, minlength=3)


def learn_and_store_generator(self, X, y):
    MajorityPredictor.learn(self, X, y)
    self.rows = (row for row in X)


def test_check_agent_accepts_valid_custom_agents():
    ce.check_agent(make_subclass(MajorityPredictor, pure_predict=True))
    ce.check_agent(make_noisy_predictor(lambda self: self.rng.random() < 0.3))
    ce.check_agent(MajorityPredictor(), "digits")
    ce.check_agent(make_subclass(PopularityRecommender, best_item=lambda self, user: self.clicks.argmax()))


@pytest.mark.parametrize(
    ("agent", "expected_message"),
    [
        (object(), "no predict or learn method"),
        (make_subclass(MajorityPredictor, predict=lambda self, X: [0]), r"shape \(1,\), not \(40,\)"),
        (make_subclass(MajorityPredictor, predict=lambda self, X: np.zeros((len(X), 3))), r"shape \(1, 3\)"),
        (
            make_subclass(MajorityPredictor, predict=lambda self, X: ["cat"] * len(X)),
            "not numbers.*its index",
        ),
        (
            make_subclass(MajorityPredictor, predict=lambda self, X: X[:, 0]),
            'whole number from 0 to 2.*task="regression"',
        ),
        (make_subclass(MajorityPredictor, learn=lambda self, X, y: 1 / 0), "ZeroDivisionError in learn"),
        (make_subclass(MajorityPredictor, learn=lambda self, X, y: None), "ignores"),
        (
            make_subclass(
                MajorityPredictor, learn=lambda self, X, y: len(y) > 1 and learn_last_batch_only(self, X, y)
            ),
            "ignores",
        ),
        (make_subclass(MajorityPredictor, learn=learn_last_batch_only), "forgets its earlier samples"),
        (make_subclass(MajorityPredictor, learn=learn_and_store_generator), "cannot be copied"),
        (make_noisy_predictor(lambda self: np.random.randint(2)), "NumPy's global"),  # noqa: NPY002
        (make_noisy_predictor(lambda self: random.randrange(2)), "Python's global"),
        (make_noisy_predictor(lambda self: np.random.default_rng().integers(3)), "two runs"),
        (SharedStatePredictor, "two runs"),
        (make_noisy_predictor(lambda self: self.rng.integers(2), pure_predict=True), "side effects"),
        (
            make_subclass(
                MajorityPredictor,
                pure_predict=True,
                predict=lambda self, X: (MajorityPredictor.predict(self, X) + (len(X) > 1)) % 3,
            ),
            "depends on the other rows",
        ),
        (
            make_subclass(MajorityPredictor, pure_predict=True, patience=5),
            "although patience was greater than 1",
        ),
        (
            make_subclass(MajorityPredictor, predict_proba=lambda self, X: np.ones((len(X), 1))),
            "one column for each class",
        ),
        (make_subclass(MajorityPredictor, predict_proba=lambda self, X: np.ones((len(X), 3))), "sum to 1"),
        (make_subclass(PopularityRecommender, recommend=lambda self, user: 99), "gave 99"),
        (make_subclass(PopularityRecommender, learn=lambda self, user, item, click: None), "ignores"),
        (
            make_subclass(PopularityRecommender, best_item=PopularityRecommender.recommend),
            "best_item has side effects",
        ),
        (ce.baselines.Always(), "is a policy"),
    ],
)
def test_check_agent_reports_single_problem(agent, expected_message):
    with pytest.raises(ce.AgentCheckError, match=expected_message) as exc_info:
        ce.check_agent(agent)
    assert len(exc_info.value.problems) == 1


def test_check_agent_reports_all_problems():
    agent = make_subclass(MajorityPredictor, learn=learn_last_batch_only, predict_proba=lambda self, X: 1 / 0)
    with pytest.raises(
        ce.AgentCheckError, match=r"CustomAgent failed check_agent:\n- it forgets.*\n- predict_proba"
    ):
        ce.check_agent(agent)


def test_check_agent_rejects_task_that_differs_from_data():
    with pytest.raises(
        ValueError, match=r"task must match data\.task='classification', got task='regression'"
    ):
        ce.check_agent(ce.KNN(), "digits", task="regression")
