"""`TransformedAgent`, its shared feature cache, and `Dataset.transform_inputs`."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from texts import Encoder, count_words, create_text_data, create_texts

import compete_env as ce
from compete_env.agents.batch import CompiledBatch


def create_regression_data(row_count):
    texts, labels = create_texts(row_count)
    return ce.Dataset(texts, labels + np.linspace(0, 1, row_count))


class Memorizer:
    def __init__(self):
        self.rows = []

    def learn(self, X, y):
        self.rows += X.tolist()

    def unlearn(self, X, y):
        for row in X.tolist():
            self.rows.remove(row)

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize(
    ("agent", "rules"),
    [
        (ce.KNN(3), {}),
        (ce.KNN(3), {"feedback": "iid", "delay": 3, "quality": "brier"}),
        (ce.OLS(), {"delay": 2}),
        (ce.OLS(), {"feedback": "iid"}),
        (ce.MLP(hidden=4, max_samples=32), {}),
        (LogisticRegression(), {}),
    ],
    ids=repr,
)
def test_market_equals_that_on_precomputed_features(agent, rules):
    data = create_regression_data(2400) if isinstance(agent, ce.OLS) else create_text_data(2400)
    options = {"rounds": 700, "seed": 1, **rules}
    result = ce.compete(data, [ce.TransformedAgent(agent, Encoder().encode)] * 2, **options)
    expected = ce.compete(data.transform_inputs(count_words), [agent] * 2, **options)
    assert np.array_equal(result.winners, expected.winners)
    assert np.array_equal(result.population_quality, expected.population_quality)
    assert np.array_equal(
        result.agents[0].predict(data.X_test), expected.agents[0].predict(expected.data.X_test)
    )


def test_built_in_learner_keeps_compiled_batch():
    encoder = Encoder()
    agents = [ce.TransformedAgent(ce.KNN(k), encoder.encode) for k in (1, 3)]
    (batch,) = ce.Competition(create_text_data(), agents)._engine.learners.batches
    assert isinstance(batch, CompiledBatch)


def test_transform_sees_each_row_once_in_batches():
    data, encoder = create_text_data(600), Encoder()
    agents = [
        ce.TransformedAgent(agent, encoder.encode) for agent in (ce.KNN(), LogisticRegression(), Memorizer)
    ]
    competition = ce.Competition(data, agents, rounds=100, seed=0, record_every=50).run(20)
    competition.enter(ce.TransformedAgent(ce.Logistic(), encoder.encode))
    result = competition.copy().run().result()
    ce.evaluate(data, result.agents)
    ce.sweep(data, agents[0], n_agents=2, rounds=100, replicates=2, test_sample=20, n_jobs=1)
    ce.compete(data.split_rows(0.5)[0], agents, rounds=50, seed=1)
    ce.check_agent(agents[0], data)
    assert len(encoder.rows) == len(set(encoder.rows))
    assert len(encoder.batches) < 20


@pytest.mark.parametrize("agent", [ce.KNN(), LogisticRegression()], ids=repr)
def test_short_run_encodes_only_its_own_rows(agent):
    encoder = Encoder()
    ce.compete(create_text_data(3000), [ce.TransformedAgent(agent, encoder.encode)] * 2, rounds=100, seed=0)
    assert len(encoder.rows) <= 110


@pytest.mark.parametrize("clone", [ce.Competition.copy, lambda market: pickle.loads(pickle.dumps(market))])
def test_copy_continues_with_features_that_are_not_yet_computed(clone):
    agents = [ce.TransformedAgent(ce.OLS(), count_words), ce.TransformedAgent(ce.KNN(), count_words)]
    competition = ce.Competition(create_regression_data(2000), agents, rounds=1200, seed=0).run(100)
    result = clone(competition).run().result()
    expected = ce.compete(
        result.data.transform_inputs(count_words), [ce.OLS(), ce.KNN()], rounds=1200, seed=0
    )
    assert np.array_equal(result.qualities, expected.qualities)


@pytest.mark.parametrize("agent", [ce.KNN(), Memorizer()], ids=["rebuilt", "unlearning"])
def test_data_levers_use_cached_features(agent):
    data, encoder = create_text_data(), Encoder()
    results = []
    for rows, template in [
        (data, ce.TransformedAgent(agent, encoder.encode)),
        (data.transform_inputs(count_words), agent),
    ]:
        competition = ce.Competition(rows, [template] * 2, rounds=60, seed=0).run(30)
        training_rows = competition.get_training_rows(0)
        competition.delete_training_rows(0, training_rows[:5]).add_training_rows(1, training_rows)
        results.append(competition.replace_agent(0, template).run().result())
    assert np.array_equal(results[0].winners, results[1].winners)
    assert len(encoder.rows) == len(set(encoder.rows))


def test_cache_keeps_neither_dataset_nor_encoder_alive():
    data, encoder = create_text_data(), Encoder()
    ce.compete(data, [ce.TransformedAgent(ce.KNN(), encoder.encode)], seed=0)
    caches = data._inputs.feature_caches
    assert len(caches) == 1
    del encoder
    gc.collect()
    assert not caches
    agents = ce.compete(data, [ce.TransformedAgent(ce.KNN(), count_words)], seed=0).agents
    references = weakref.ref(data), weakref.ref(caches)
    del data, caches
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert agents[0].predict(["goal team match"]) == [0]


def test_wide_sparse_features_stay_sparse():
    data, transform = create_text_data(400), HashingVectorizer().transform
    result = ce.compete(data, [ce.TransformedAgent(LinearSVC(), transform)], rounds=25, seed=0)
    assert result.population_quality[0] > 0.9
    assert data.transform_inputs(transform).summary().count("1,048,576 sparse features") == 1


def test_transforms_can_be_nested():
    data = create_text_data()
    agent = ce.TransformedAgent(ce.TransformedAgent(ce.KNN(), np.sqrt), count_words)
    features = data.transform_inputs(lambda texts: np.sqrt(count_words(texts)))
    result, expected = ce.compete(data, [agent] * 2, seed=0), ce.compete(features, [ce.KNN()] * 2, seed=0)
    assert np.array_equal(result.winners, expected.winners)


def test_capabilities_are_those_of_inner_agent():
    knn, svc, memorizer = (
        ce.TransformedAgent(agent, count_words) for agent in (ce.KNN(), LinearSVC(), Memorizer())
    )
    assert [hasattr(agent, "predict_proba") for agent in (knn, svc, memorizer)] == [True, False, False]
    assert [hasattr(agent, "patience") for agent in (knn, svc, memorizer)] == [False, True, False]
    assert [agent.pure_predict for agent in (knn, svc, memorizer)] == [True, True, False]
    assert not hasattr(knn, "unlearn")
    memorizer.learn(["goal", "vote"], [0, 1])
    memorizer.unlearn(["goal"], [0])
    assert memorizer.agent.rows == count_words(["vote"]).tolist()


def test_exported_agent_can_be_reused_only_on_new_users():
    past, present = create_text_data(400).split_rows(0.5)
    agent = ce.compete(
        past, [ce.TransformedAgent(ce.KNN(), count_words)], seed=0, permute_labels=True
    ).agents[0]
    agent = pickle.loads(pickle.dumps(agent))
    assert ce.evaluate(present, [agent])[0] > 0.9
    assert ce.compete(present, [ce.Trained(agent)], rounds=20, seed=0).user_quality > 0.9
    with pytest.raises(ValueError, match="split_rows"):
        ce.compete(past, [ce.Trained(agent)])
    with pytest.raises(ValueError, match="already learned"):
        ce.compete(present, [agent])


def test_agent_trained_on_precomputed_features_keeps_its_record():
    past, present = create_text_data(400).split_rows(0.5)
    inner = ce.compete(past.transform_inputs(count_words), [ce.KNN()], seed=0).agents[0]
    agent = ce.TransformedAgent(ce.Trained(inner), count_words)
    assert ce.compete(present, [agent], rounds=20, seed=0).user_quality > 0.9
    with pytest.raises(ValueError, match="split_rows"):
        ce.compete(past, [agent])


def test_fitted_estimator_is_evaluated_as_it_is():
    data = create_text_data()
    model = LogisticRegression().fit(count_words(data.X), data.y)
    expected = model.score(count_words(data.X_test), data.y_test)
    assert ce.evaluate(data, [ce.TransformedAgent(model, count_words)]) == [expected]


def test_evolve_equals_that_on_precomputed_features():
    data, encoder = create_text_data(), Encoder()
    options = {"periods": 3, "seed": 0, "seed_size": 10}
    result = ce.evolve(data, [ce.TransformedAgent(LogisticRegression(), encoder.encode)] * 2, **options)
    expected = ce.evolve(data.transform_inputs(count_words), [LogisticRegression()] * 2, **options)
    assert np.array_equal(result.usage, expected.usage)
    assert np.array_equal(ce.evaluate(data, result.firms), expected.population_quality)
    assert len(encoder.rows) == 200


def test_vector_rival_equals_plain_rival_under_identity_transform():
    rewards = []
    for rival in (ce.KNN(3), ce.TransformedAgent(ce.KNN(3), np.copy)):
        envs = ce.vector_env("compete_env/Prediction-v0", 3, data="blobs", rivals=[rival], max_cycles=30)
        envs.reset(seed=0)
        rewards.append([envs.step(np.zeros((3, 1), int))[1] for _ in range(70)])
    assert np.array_equal(*rewards)


def test_labels_distinguish_transforms():
    data = create_text_data()
    agents = [ce.TransformedAgent(ce.KNN(), f) for f in (count_words, Encoder().encode, Encoder().encode)]
    assert ce.compete(data, agents, rounds=1).seats["agent"].tolist() == [
        "KNN on count_words",
        "TransformedAgent(KNN, Encoder.encode) #1",
        "TransformedAgent(KNN, Encoder.encode) #2",
    ]


def raise_on_marker(texts):
    if "marker" in texts:
        raise KeyError("unknown token")
    return count_words(texts)


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (
            raise_on_marker,
            ce.AgentError,
            "raised KeyError for row ID 17, the user of round 11: .*unknown token",
        ),
        (
            lambda X: [[np.nan if text == "marker" else 0] for text in X],
            ValueError,
            "returned nan for row ID 17",
        ),
        (lambda X: count_words(X)[1:], ValueError, r"returned shape \(\d+, 16\) for row ID"),
        (lambda X: X, ValueError, "returned no feature matrix for row ID"),
    ],
)
def test_failure_of_transform_names_seat_and_row(transform, error, message):
    texts, labels = create_texts(60)
    texts[17] = "marker"
    data = ce.Dataset(texts, labels, ordered=True)
    agents = [ce.TransformedAgent(ce.KNN(), count_words), ce.TransformedAgent(ce.KNN(), transform)]
    with pytest.raises(error, match=f"agent_1's transform {message}"):
        ce.compete(data, agents, seed_size=3)
    with pytest.raises(ValueError, match=r"transform .* for row ID"):
        data.transform_inputs(transform)


def test_transform_inputs_keeps_rows_groups_and_phases():
    data = create_text_data(groups={"half": np.arange(200) // 100})
    phases = ce.Phases([(data.where("half", half), 10) for half in (0, 1)])
    features = phases.transform_inputs(count_words)
    assert not features.has_raw_inputs
    assert np.array_equal(features.X, count_words(phases.X))
    assert np.array_equal(features.row_ids, phases.row_ids)
    assert (features.phases, list(features.groups)) == (phases.phases, ["half", "phase"])


def test_phases_share_cached_features_with_their_data_set():
    data, encoder = create_text_data(groups={"half": np.arange(200) // 100}), Encoder()
    phases = ce.Phases([(data.where("half", 0), 20), (data, 40)])
    agents = [ce.TransformedAgent(ce.KNN(), encoder.encode)] * 2
    result = ce.compete(phases, agents, seed=0)
    expected = ce.compete(phases.transform_inputs(count_words), [ce.KNN()] * 2, seed=0)
    assert np.array_equal(result.winners, expected.winners)
    assert result.specialization("phase").equals(expected.specialization("phase"))
    ce.compete(data, agents, seed=0)
    assert len(encoder.rows) == len(set(encoder.rows))


@pytest.mark.parametrize("template", [ce.KNN(), LogisticRegression()], ids=repr)
def test_inner_agent_of_result_records_its_training_rows(template):
    past, present = create_text_data(400).split_rows(0.5)
    result = ce.compete(past, [ce.TransformedAgent(template, count_words)], seed=0, permute_labels=True)
    trained = ce.Trained(result.agents[0].agent)
    rewrapped = ce.TransformedAgent(trained, count_words)
    for data, agent in [(past, rewrapped), (past.transform_inputs(count_words), trained)]:
        with pytest.raises(ValueError, match="split_rows"):
            ce.compete(data, [agent])
    assert ce.evaluate(present, [rewrapped]) == result.population_quality
    assert ce.compete(present.transform_inputs(count_words), [trained], rounds=20, seed=0).user_quality > 0.9
    assert ce.compete(present, [rewrapped], rounds=20, seed=0).user_quality > 0.9


def test_environment_requires_transformed_inputs():
    data = create_text_data()
    with pytest.raises(ValueError, match="transform_inputs"):
        ce.parallel_env(data)
    observations, _ = ce.parallel_env(data.transform_inputs(count_words), max_cycles=5).reset(seed=0)
    assert len(observations["agent_0"]) > 16
