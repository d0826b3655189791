"""Other libraries' models on text, frames, images and sparse matrices, in each interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from river import feature_extraction, naive_bayes
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from skorch import NeuralNetClassifier
from texts import count_words, create_text_data, create_texts
from torch import nn

import compete_env as ce

LABELS = np.arange(120) % 2
IMAGES = np.eye(2, dtype=np.uint8)[LABELS][:, :, None].repeat(3, axis=2)
FRAME = pd.DataFrame({"noise": np.arange(120) % 7, "city": np.array(["Oslo", "Rome"])[LABELS]})
SPARSE = sparse.csr_array((np.ones(120), (np.arange(120), LABELS)), (120, 2_000_000))


def create_tfidf():
    return make_pipeline(TfidfVectorizer(), LogisticRegression(alpha=0.01))


def create_city_model():
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["city"])), LogisticRegression(alpha=0.01))


def compute_accuracy(data, agent, **rules):
    return ce.compete(data, [agent], rounds=8, seed_size=12, seed=0, **rules).population_quality[0]


class ScalingNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 2)

    def forward(self, images):
        assert (images.dtype, images.shape[1:]) == (torch.uint8, (2, 3))
        return self.linear(images.flatten(1) / 2)


class TextNetwork(nn.Module):
    def __init__(self, output_count=2):
        super().__init__()
        self.linear = nn.Linear(16, output_count)

    def forward(self, texts):
        return self.linear(torch.tensor(count_words(texts)).float())


def create_embedding_network():
    return nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(4, 2))


@pytest.mark.parametrize("quality", [None, "brier"])
def test_pipeline_learns_from_text(quality):
    result = ce.compete(create_text_data(), [create_tfidf()] * 2, rounds=40, seed=0, quality=quality)
    assert ce.evaluate(result.data, result.agents).max() > 0.9


def test_predicting_ahead_on_text_does_not_change_winners():
    agents = [ce.SklearnAgent(create_tfidf(), pure_predict=value) for value in (None, False)]
    assert agents[0].pure_predict
    first, second = (ce.compete(create_text_data(), [agent] * 2, rounds=30, seed=0) for agent in agents)
    assert np.array_equal(first.winners, second.winners)


def test_pipeline_selects_columns_by_name_also_in_another_order():
    agent = ce.compete(ce.Dataset(FRAME, LABELS), [create_city_model()], rounds=12, seed=0).agents[0]
    other = ce.Dataset(FRAME.assign(noise=-1, extra=0)[["extra", "city", "noise"]], LABELS)
    assert ce.evaluate(other, [agent]) == [1]
    assert compute_accuracy(other, ce.Trained(agent)) == 1


@pytest.mark.parametrize("agent", [LinearSVC(), ce.SklearnAgent(SGDClassifier(), incremental=True)], ids=repr)
def test_estimator_learns_from_large_sparse_matrix(agent):
    assert ce.compete(ce.Dataset(SPARSE, LABELS), [agent], rounds=6, seed=0).population_quality[0] == 1


@pytest.mark.parametrize(
    ("X", "module"),
    [
        (IMAGES, None),
        (IMAGES, ScalingNetwork),
        (IMAGES, lambda n_features, n_outputs: nn.Sequential(nn.Flatten(), nn.Linear(n_features, n_outputs))),
        (IMAGES.astype(float), nn.Sequential(nn.Conv1d(2, 2, 3), nn.Flatten())),
        (np.column_stack([LABELS, LABELS + 3]), create_embedding_network),
    ],
)
def test_torch_module_learns_from_images_and_token_ids(X, module):
    assert compute_accuracy(ce.Dataset(X, LABELS), ce.TorchAgent(module, lr=0.05)) == 1


def test_torch_module_receives_strings():
    assert compute_accuracy(create_text_data(), ce.TorchAgent(TextNetwork, lr=0.05)) > 0.8
    with pytest.raises(ce.AgentError, match="module has 3 outputs"):
        compute_accuracy(create_text_data(), TextNetwork(3))


def test_embedding_refuses_fractional_inputs():
    with pytest.raises(ce.AgentError, match=r"only integers.*0\.5"):
        compute_accuracy(ce.Dataset(np.full((120, 2), 0.5), LABELS), create_embedding_network)


@pytest.mark.parametrize("module", [ScalingNetwork, lambda: nn.Sequential(nn.Flatten(), nn.Linear(6, 2))])
def test_skorch_network_learns_from_uint8_images(module):
    network = NeuralNetClassifier(module(), criterion=nn.CrossEntropyLoss, lr=2, train_split=None, verbose=0)
    assert compute_accuracy(ce.Dataset(IMAGES, LABELS), ce.SklearnAgent(network, refit_every=8)) == 1


def test_river_model_learns_from_text_and_named_columns():
    bayes = naive_bayes.MultinomialNB()
    assert compute_accuracy(create_text_data(), feature_extraction.BagOfWords() | bayes) > 0.9
    assert compute_accuracy(ce.Dataset(FRAME, LABELS), feature_extraction.BagOfWords(on="city") | bayes) == 1


def test_adapter_infers_raw_form_without_reset():
    agent = ce.SklearnAgent(create_tfidf())
    texts, labels = create_texts(30)
    agent.learn(pd.Series(texts), labels)
    assert pickle.loads(pickle.dumps(agent)).predict(np.array(["goal team", "tax law"])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="must be a sequence"):
        agent.predict("goal team")


@pytest.mark.parametrize("agent", [ce.KNN(), ce.MLP(), ce.Logistic(), ce.Trained(ce.KNN())], ids=repr)
@pytest.mark.parametrize("X", [create_texts(120)[0], IMAGES, FRAME, SPARSE], ids=lambda X: type(X).__name__)
def test_built_in_learner_names_transformed_agent(agent, X):
    with pytest.raises(ValueError, match=r"agent_0 .*TransformedAgent"):
        ce.compete(ce.Dataset(X, LABELS), [agent])


def test_check_agent_runs_on_raw_inputs():
    ce.check_agent(ce.SklearnAgent(create_tfidf(), refit_every=20), create_text_data())
    with pytest.raises(AssertionError, match="TransformedAgent"):
        ce.check_agent(ce.KNN(), create_text_data())


class Echo:
    pure_predict = True

    def __init__(self, transform=list):
        self.transform = transform

    def learn(self, X, y):
        assert type(y) is list

    def fit(self, X, y, sample_weight):
        self.learn(X, y)

    def predict(self, X):
        return self.transform(X)


def test_check_agent_checks_generators():
    ce.check_agent(Echo(), task="generation")
    with pytest.raises(AssertionError, match="one output for each input"):
        ce.check_agent(Echo("".join), task="generation")
    with pytest.raises(AssertionError, match="depends on the other rows"):
        ce.check_agent(Echo(lambda X: X[::-1]), task="generation")


def test_evolve_runs_on_text_and_frames():
    for data, firm in [
        (create_text_data(), create_tfidf()),
        (ce.Dataset(FRAME, LABELS), create_city_model()),
    ]:
        assert ce.evolve(data, [firm], periods=2, seed=0, seed_size=20).population_quality[0] > 0.9


def test_evolve_scores_generated_outputs():
    texts, _ = create_texts(40)
    quality = ce.PerOutput(lambda prompt, reference, output: float(output == reference))
    firms = [Echo(), Echo(lambda X: [""] * len(X))]
    result = ce.evolve(ce.Dataset(texts, texts, task="generation"), firms, periods=2, quality=quality, seed=0)
    assert result.population_quality.tolist() == [1, 0]
    assert "Echo" in str(result)


def test_sweep_on_text_resumes_and_detects_other_texts(tmp_path):
    options = {"n_agents": [1, 2], "rounds": 20, "replicates": 1, "out": tmp_path}
    agent = ce.TransformedAgent(ce.KNN(), count_words)
    table = ce.sweep(create_text_data(), agent, n_jobs=2, **options)
    pd.testing.assert_frame_equal(ce.sweep(create_text_data(), agent, n_jobs=1, **options), table)
    texts, labels = create_texts(200)
    with pytest.raises(ValueError, match="data"):
        ce.sweep(ce.Dataset(["changed", *texts[1:]], labels), agent, n_jobs=1, **options)


def test_tournament_ranks_views_of_text():
    agents = {"words": count_words, "constant": lambda texts: np.ones((len(texts), 1))}
    agents = {name: ce.TransformedAgent(ce.KNN(), transform) for name, transform in agents.items()}
    standings = ce.tournament(create_text_data(), agents, rounds=60, replicates=2, n_jobs=1, alpha=8)
    assert standings.ranking.index[0] == "words"
