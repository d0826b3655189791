"""Transforms whose features change their meaning: refitted models, and frames with other columns."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from texts import count_words, create_text_data

import compete_env as ce

UNRELATED_CORPUS = ["one two three four five six seven eight"]
CHANGED_MODEL = "agent_0's transform used a changed model"


class Wrapper:
    def __init__(self, vectorizer):
        self.vectorizer = vectorizer
        self.unrelated_model = TfidfVectorizer()

    def __call__(self, texts):
        return self.encode(texts)

    def encode(self, texts):
        return self.vectorizer.transform(texts)


def capture_in_dict(vectorizer):
    models = {"words": vectorizer}
    return lambda texts: models["words"].transform(texts)


def capture_wrapper(vectorizer):
    wrapper = Wrapper(vectorizer)
    return lambda texts: wrapper.encode(texts)


TRANSFORM_FACTORIES = {
    "method": lambda vectorizer: vectorizer.transform,
    "closure": lambda vectorizer: lambda texts: vectorizer.transform(texts),
    "default": lambda vectorizer: lambda texts, model=vectorizer: model.transform(texts),
    "partial": lambda vectorizer: partial(TfidfVectorizer.transform, vectorizer),
    "callable object": Wrapper,
    "attribute": lambda vectorizer: Wrapper(vectorizer).encode,
    "captured object": capture_wrapper,
    "dict": capture_in_dict,
}


@pytest.fixture
def data():
    return create_text_data()


@pytest.fixture
def vectorizer(data):
    return TfidfVectorizer(max_features=8).fit(data.X)


def run_market(data, transform):
    return ce.compete(data, [ce.TransformedAgent(ce.KNN(), transform)], rounds=30, seed=0)


@pytest.mark.parametrize("name", TRANSFORM_FACTORIES)
def test_new_market_gets_features_of_refitted_model(data, vectorizer, name):
    transform = TRANSFORM_FACTORIES[name](vectorizer)
    assert run_market(data, transform).population_quality[0] == 1
    vectorizer.fit(UNRELATED_CORPUS)
    assert run_market(data, transform).population_quality[0] < 0.7


def test_new_market_gets_features_of_new_parameters(data):
    vectorizer = HashingVectorizer(n_features=64)
    assert run_market(data, vectorizer.transform).population_quality[0] > 0.9
    vectorizer.set_params(token_pattern="absent")
    assert run_market(data, vectorizer.transform).population_quality[0] < 0.7


def test_trained_agent_refuses_features_of_refitted_model(data, vectorizer):
    past, present = data.split_rows(0.5)
    result = run_market(past, vectorizer.transform)
    assert pickle.loads(pickle.dumps(result)).population_quality[0] == 1
    firms = [ce.TransformedAgent(LogisticRegression(), vectorizer.transform)]
    trained_firms = ce.evolve(past, firms, periods=1, seed=0).firms
    vectorizer.fit(UNRELATED_CORPUS)
    for use_agent in [
        lambda: result.population_quality,
        lambda: pickle.loads(pickle.dumps(result)).population_quality,
        lambda: ce.evaluate(present, result.agents),
        lambda: ce.evaluate(present, trained_firms),
        lambda: ce.compete(present, [ce.Trained(result.agents[0])]),
        lambda: ce.evolve(present, [ce.Trained(trained_firms[0])], periods=1),
    ]:
        with pytest.raises(ValueError, match=CHANGED_MODEL):
            use_agent()
    with pytest.raises(ValueError, match="changed model"):
        result.agents[0].predict(["goal"])
    rewrapped = ce.TransformedAgent(ce.Trained(result.agents[0].agent), vectorizer.transform)
    assert ce.evaluate(present, [rewrapped])[0] < 0.7


def test_result_refuses_features_of_rebound_variable(data, vectorizer):
    result = run_market(data, lambda texts: vectorizer.transform(texts))
    vectorizer = TfidfVectorizer().fit(UNRELATED_CORPUS)
    with pytest.raises(ValueError, match=CHANGED_MODEL):
        print(result)


@pytest.mark.parametrize("later_weights", [0, np.zeros(1)], ids=["scalar", "array"])
def test_reassigned_variable_is_a_changed_model(data, later_weights):
    weights, row_count = later_weights + 1, 0

    def compute_features(texts):
        nonlocal row_count
        row_count += len(texts)
        return weights * count_words(texts)

    assert run_market(data, compute_features).population_quality[0] > 0.9
    row_count = 0
    result = run_market(data, compute_features)
    assert row_count == 0
    weights = later_weights
    assert run_market(data, compute_features).population_quality[0] < 0.7
    with pytest.raises(ValueError, match=CHANGED_MODEL):
        print(result)


def test_competition_refuses_features_of_model_refitted_between_runs(vectorizer):
    agents = [ce.TransformedAgent(ce.KNN(), vectorizer.transform)]
    competition = ce.Competition(create_text_data(2000), agents, seed=0).run(10)
    vectorizer.fit(UNRELATED_CORPUS)
    for continue_competition in (competition.copy, competition.run):
        with pytest.raises(ValueError, match="changed model"):
            continue_competition()


def test_trained_torch_module_is_a_changed_model():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(2, 2)
    result = run_market(ce.load("blobs"), lambda X: module(torch.as_tensor(X)))
    torch.nn.init.zeros_(module.weight)
    with pytest.raises(ValueError, match=CHANGED_MODEL):
        print(result)


def test_models_and_counters_that_give_no_features_may_change(data, vectorizer):
    wrapper, models = Wrapper(vectorizer), {"first": vectorizer}
    vectorizer.call_count_ = 0
    results = [run_market(data, wrapper), run_market(data, lambda texts: models["first"].transform(texts))]
    vectorizer.call_count_ = 1000
    models["second"] = wrapper.unrelated_model.fit(UNRELATED_CORPUS)
    assert [result.population_quality[0] for result in results] == [1, 1]


def test_transform_that_fits_each_batch_is_refused():
    data = create_text_data(600)
    with pytest.raises(ValueError, match=r"changed model .* Fit it once"):
        data.transform_inputs(TfidfVectorizer(max_features=8).fit_transform)
    vectorizer = HashingVectorizer(n_features=8)
    assert np.array_equal(
        *(data.transform_inputs(f).X for f in (vectorizer.fit_transform, vectorizer.transform))
    )


def test_frames_with_different_columns_are_refused(data):
    def name_columns_by_batch(texts):
        return pd.DataFrame(count_words(texts)).add_prefix(texts[0])

    agent = run_market(data, name_columns_by_batch).agents[0]
    for compute_features in [
        lambda: ce.evaluate(data, [agent]),
        lambda: ce.evaluate(create_text_data(seed=1), [agent]),
        lambda: agent.predict(["goal"]),
        lambda: create_text_data(600).transform_inputs(name_columns_by_batch),
    ]:
        with pytest.raises(ValueError, match=r"returned the columns .* earlier batches had"):
            compute_features()
