"""Markets whose targets and outputs are any objects."""

import pickle
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compete_env as ce

KEYS = np.random.default_rng(0).integers(12, size=240)
ANSWERS = ["=1+1", "NA", "007", "$x$"]
EXACT_MATCH = ce.PerOutput(lambda prompt, reference, output: output == reference)
predicted_inputs = []


@pytest.fixture(scope="module")
def data():
    prompts = [f"key {key}" for key in KEYS]
    return ce.Dataset(
        prompts, [ANSWERS[key % 4] for key in KEYS], task="generation", groups={"odd": KEYS % 2}
    )


@pytest.fixture(autouse=True)
def empty_call_log():
    predicted_inputs.clear()


class Lookup:
    """Repeats the last target that it has learned for an input."""

    def __init__(self, default=""):
        self.targets, self.default = {}, default

    def learn(self, X, y):
        self.targets.update(zip(map(str, X), y))

    def predict(self, X):
        predicted_inputs.extend(X)
        return [self.targets.get(str(x), self.default) for x in X]


class PureLookup(Lookup):
    pure_predict = True


class Constant:
    def __init__(self, result):
        self.result = result

    def learn(self, X, y):
        assert type(y) is list

    def predict(self, X):
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@given(
    seed=st.integers(0, 99),
    agent_class=st.sampled_from([Lookup, PureLookup]),
    rules=st.fixed_dictionaries(
        {},
        optional={
            "delay": st.just(4),
            "feedback": st.sampled_from(["iid", "all"]),
            "feedback_rate": st.just(0.5),
            "alliances": st.just(((0, 1),)),
            "choice": st.sampled_from([ce.Reputation(5, initial_score=1), lambda q: (q + 1) / (q + 1).sum()]),
        },
    ),
)
def test_generation_plays_as_the_equivalent_classification(data, seed, agent_class, rules):
    def run_market(data, default, **quality):
        market = ce.Competition(data, [agent_class(default)] * 3, rounds=50, seed=seed, **rules, **quality)
        market.run(20).enter(agent_class(default))
        return market.run(10).leave(2).copy().run().result()

    expected = run_market(ce.Dataset(KEYS[:, None], KEYS % 4), 0)
    actual = run_market(data, ANSWERS[0], quality=EXACT_MATCH)
    assert np.array_equal(actual.winners, expected.winners)
    assert np.array_equal(actual.qualities, expected.qualities)
    assert np.array_equal(actual.population_quality, expected.population_quality)


def test_summaries_call_no_model(data):
    result = ce.compete(data, [Lookup()] * 2, rounds=30, seed=0, quality=EXACT_MATCH)
    assert "population" not in f"{result}{result!r}"
    assert "population_quality" not in result.seats
    assert {"population_quality", "diversity", "niche_index"}.isdisjoint(result.measures())
    assert np.isnan(result.diversity)
    assert len(result.plot().axes) == len(result.agents) == 2
    assert len(predicted_inputs) == 60

    measures = result.measures("odd", held_out=True)
    assert len(predicted_inputs) == 60 + 2 * data.n_test
    assert "diversity" not in measures
    assert measures["population_quality"] == ce.evaluate(data, result.agents, quality=EXACT_MATCH).mean()


def test_reading_agents_that_cannot_be_copied_calls_no_model(data):
    def create_client():
        agent = PureLookup()
        agent.lock = threading.Lock()
        return agent

    result = ce.compete(data, [create_client], rounds=10, seed=0, quality=EXACT_MATCH)
    predicted_inputs.clear()
    agents = result.agents
    assert not predicted_inputs
    with pytest.raises(TypeError, match="evaluate"):
        result.population_quality  # noqa: B018
    assert 0 < ce.evaluate(data, agents, quality=EXACT_MATCH)[0] < 1


def test_sweep_and_tournament_evaluate_only_on_request(data, tmp_path):
    settings = {"quality": EXACT_MATCH, "rounds": 10, "replicates": 2, "n_jobs": 1}
    table = ce.sweep(data, Lookup(), n_agents=2, out=tmp_path, **settings)
    assert len(predicted_inputs) == 40
    assert "population_quality" not in table
    assert ce.sweep(data, Lookup(), n_agents=2, out=tmp_path, **settings).equals(table)
    with pytest.raises(ValueError, match=r"held.out"):
        ce.sweep(data, Lookup(), n_agents=2, out=tmp_path, test_sample=None, **settings)
    assert ce.sweep(data, Lookup(), n_agents=2, test_sample=20, **settings)["population_quality"].min() > 0

    predicted_inputs.clear()
    standings = ce.tournament(data, {"lookup": Lookup(), "silent": Constant([None])}, **settings)
    assert len(predicted_inputs) == 40
    assert "population" not in str(standings)


@pytest.mark.parametrize("output", [None, "007", ["a", "b"], {"answer": 1}, (1, 2), np.arange(3)])
def test_outputs_reach_quality_and_record_unchanged(output):
    data = ce.Dataset([f"prompt {index}" for index in range(20)], None, task="generation")
    quality = ce.PerOutput(
        lambda prompt, reference, actual: reference is None and actual is not NotImplemented
    )
    result = ce.compete(data, [Constant([output])], seed=0, quality=quality, record_predictions=True)
    assert result.user_quality == 1
    assert {repr(actual) for actual in result.predictions["prediction"]} == {repr(output)}


def test_quality_function_gets_all_outputs_of_a_user(data):
    settings = {"rounds": 40, "seed": 0}
    expected = ce.compete(data, [Lookup()] * 2, quality=EXACT_MATCH, **settings)
    actual = ce.compete(
        data, [Lookup()] * 2, quality=lambda reference, outputs: outputs == reference, **settings
    )
    assert actual.measures(held_out=True) == pytest.approx(expected.measures(held_out=True), nan_ok=True)


def test_label_noise_delivers_the_reference_of_another_row(data):
    result = ce.compete(data, [Lookup()], seed=0, quality=EXACT_MATCH, label_noise=1)
    assert set(result.agents[0].targets.values()) <= set(ANSWERS)
    assert 0.1 < result.user_quality < 0.45


@pytest.mark.parametrize(
    "result", ["a", [], ["a", "b"], None, {"a": 1}, pd.DataFrame({"a": [1]}), np.array("a"), KeyError("boom")]
)
def test_invalid_outputs_name_seat_round_and_row_id(data, result):
    row_id = ce.compete(data, [Lookup()], rounds=1, seed=0, quality=EXACT_MATCH).to_frame()["row_id"][0]
    message = rf"agent_1 \(Constant\) .* predict at round 0 \(row ID {row_id}\)"
    with pytest.raises(ce.AgentError if isinstance(result, Exception) else ValueError, match=message):
        ce.compete(data, [Lookup(), Constant(result)], seed=0, quality=EXACT_MATCH)


def score_until_outage(prompt, reference, output):
    if len(predicted_inputs) > 20:
        raise ConnectionError
    return output == reference


def test_earlier_copy_and_pickle_run_after_an_error(data):
    market = ce.Competition(data, [Lookup()], rounds=22, seed=0, quality=ce.PerOutput(score_until_outage))
    checkpoints = market.run(10).copy(), pickle.loads(pickle.dumps(market))
    with pytest.raises(RuntimeError, match="ConnectionError"):
        market.run()
    expected = ce.compete(data, [Lookup()], rounds=22, seed=0, quality=EXACT_MATCH)
    for checkpoint in checkpoints:
        predicted_inputs.clear()
        assert np.array_equal(checkpoint.run().result().qualities, expected.qualities)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({}, r"pass quality=PerOutput"),
        ({"quality": "squared"}, r"pass quality=PerOutput"),
        ({"quality": EXACT_MATCH, "permute_labels": True}, "permute_labels is for labels"),
        ({"quality": EXACT_MATCH, "choice": ce.Reputation()}, "initial_score"),
    ],
)
def test_rules_without_meaning_are_refused(data, rules, message):
    with pytest.raises(ValueError, match=message):
        ce.compete(data, [Lookup()], **rules)


def test_routers_on_mmlu_get_the_reference_values(real_data):
    table = pd.read_json(Path(real_data, "mmlu-scores.jsonl.gz"), lines=True)
    scores = table[["gpt4", "mixtral"]]
    data = ce.Dataset(table["prompt"], scores, test=(["unused"], scores[:1]), task="generation")
    prices = {"gpt4": 0.3, "mixtral": 0.05}
    result = ce.compete(
        data,
        [Constant([name]) for name in prices],
        rounds=7021,
        seed_size=0,
        alpha=4,
        reward="probability",
        quality=ce.PerOutput(lambda prompt, scores, name: scores[name]),
        price=ce.PerOutput(lambda prompt, scores, name: prices[name]),
    )
    assert result.agent_quality == pytest.approx([0.8060, 0.6825], abs=5e-5)
    assert result.rewards[0] / 0.3 / 7021 == pytest.approx(0.3753, abs=5e-5)


def test_per_output_function_cannot_modify_what_other_seats_and_rules_get():
    data = ce.Dataset([[{"role": "user"}]] * 20, [[1, 2, 3]] * 20, task="generation")
    result = ce.compete(
        data,
        [Lookup()] * 2,
        quality=ce.PerOutput(
            lambda chat, reference, output: len(chat.pop()) + reference.pop() + output.pop()
        ),
        price=ce.PerOutput(lambda chat, reference, output: len(output)),
        record_predictions=True,
        rounds=2,
        seed=0,
    )
    rows = result.predictions[["prediction", "quality", "price"]].to_numpy().tolist()
    assert rows == [[[1, 2, 3], 7, 3]] * 4
    assert result.population_quality.tolist() == [7, 7]


def test_quality_with_three_parameters_is_refused_before_any_model_call(data):
    with pytest.raises(ValueError, match=r"needs three arguments: .* pass quality=PerOutput"):
        ce.compete(data, [Lookup()], quality=EXACT_MATCH.function)
    assert not predicted_inputs


def test_study_escapes_lone_surrogate_in_output(tmp_path):
    def run_market(seed):
        data = ce.Dataset(list("abcd"), None, task="generation")
        options = {"quality": EXACT_MATCH, "seed_size": 0, "rounds": 1, "record_predictions": True}
        return ce.compete(data, [Lookup("cut \ud83d")], seed=seed, **options).predictions

    table = ce.study(run_market, replicates=1, n_jobs=1, out=tmp_path)
    assert table["prediction"].tolist() == [r"cut \ud83d"]
