"""Repeated rows and `Trained` seats: every KNN search must give exactly the plain agent's outputs."""

import pickle

import gymnasium
import numpy as np
import pytest
import reference

import compete_env as ce
from compete_env.agents.batch import Uncertainty
from compete_env.agents.knn import agent_search, batch_selection, grouped_batch, projections, vector_batch
from compete_env.agents.knn.distance_table import get_distance_table
from compete_env.market.competition import create_market
from compete_env.market.context import create_learners
from compete_env.market.streams import derive_episode_keys


class PlainKNN(ce.KNN):
    """A subclass gets no batch, and with few samples it forms no groups."""


@pytest.fixture(autouse=True)
def groups_in_short_episodes(monkeypatch):
    monkeypatch.setattr(batch_selection, "_MIN_REPEATED_ROUNDS", 0)


def draw_samples(rng, count, is_classification, has_ties, feature_count=3):
    """Return rows with or without equal distances. The sum of the numbers depends on their order."""
    shape = count, feature_count
    X = rng.integers(3, size=shape) if has_ties else rng.random(shape)
    numbers = rng.normal(size=count) * 10.0 ** rng.choice([-12, 0, 0, 0], count)
    return np.float32(X), rng.permutation(np.arange(count) % 4) if is_classification else numbers


def train_agent(agent, X, y):
    agent.learn(X, y)
    return agent


def draw_rules(rng, is_classification):
    options = {
        "label_noise": 0.3,
        "feedback": str(rng.choice(["all", "iid"])),
        "feedback_rate": float(rng.choice([0, 0.6])),
        "delay": 7,
        "switching_cost": 0.3,
        "seed_size": int(rng.choice([0, 50])),
    }
    if is_classification:
        options["quality"] = "brier"
    rules = {name: value for name, value in options.items() if rng.random() < 0.35}
    return rules if "feedback" in rules or rng.random() < 0.6 else rules | {"alliances": [[0, 1]]}


def assert_same_samples(actual, expected):
    for actual_array, expected_array in zip(actual._samples.get_arrays(), expected._samples.get_arrays()):
        np.testing.assert_array_equal(actual_array.ravel(), expected_array.ravel())


@pytest.mark.parametrize("seed", range(32))
def test_batches_equal_plain_agents_with_repeated_rows_and_trained_seats(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    is_classification, has_ties, is_vector, must_repeat = (bool(seed >> bit & 1) for bit in range(4))
    if seed >= 16:
        monkeypatch.setattr(vector_batch, "MAX_TABLE_ROWS", 0)
    data = ce.Dataset(*draw_samples(rng, 40 if must_repeat else 400, is_classification, has_ties))
    neighbor_counts = [1, *rng.choice([1, 2, 5, 40], 3).tolist()]
    incumbent = train_agent(ce.KNN(neighbor_counts[3]), *draw_samples(rng, 60, is_classification, has_ties))
    templates = [*map(ce.KNN, neighbor_counts[:2]), ce.Trained(incumbent)]
    templates.append(ce.OneOf([ce.KNN(neighbor_counts[2]), templates[2], ce.Trained(ce.KNN(2))]))
    market_count, round_count = 3 if is_vector else 1, 270
    market = create_market(data, 4, {"replace": True} | draw_rules(rng, is_classification))
    market.reset(np.concatenate([derive_episode_keys(seed + i) for i in range(market_count)]), round_count)
    distances = np.zeros((market_count, 4, 2))
    uncertainty = Uncertainty(rng.random(4) < 0.6, distances, distances.copy()) if is_vector else None
    learners = create_learners(market, dict(enumerate(templates)), uncertainty=uncertainty)
    learners.reset()

    agents, initial_counts = {}, {}
    for index, seat in np.ndindex(market_count, 4):
        agent = agents[index, seat] = market.create_agent(templates[seat], seat, index)
        initial_counts[index, seat] = agent._samples.count
        if not learners.context.is_trained(seat, index):
            agent.learn(*market.get_seed_set(seat, index))
    outputs = market.create_actions()
    for t in range(round_count):
        learners.predict(market.state.query, outputs)
        inputs = data.features[market.state.query.row_indices]
        method = "predict_proba" if market.action_width > 1 else "predict"
        expected = [getattr(agent, method)(inputs[[index]]) for (index, _), agent in agents.items()]
        assert outputs.ravel().tolist() == np.ravel(expected).tolist()
        for (index, seat), agent in agents.items() if uncertainty and t % 9 == 0 else ():
            if uncertainty.is_measured[seat]:
                X, y = (array[initial_counts[index, seat] :] for array in agent._samples.get_arrays())
                all_distances = ((X.reshape(-1, 3) - np.float64(inputs[index])) ** 2).sum(1)
                label = outputs[index, seat].argmax() if market.action_width > 1 else outputs[index, seat, 0]
                nearest = [all_distances[mask].min(initial=np.inf) for mask in (y == label, y != label)]
                reduce = list if is_classification else min  # Regression uses only the smaller distance.
                assert reduce(distances[index, seat]) == pytest.approx(reduce(nearest))
        market.step_round(outputs)
        learners.update(market.round_feedback)
        for feedback in market.round_feedback:
            for index, (row, target, count, recipients) in enumerate(zip(*feedback)):
                for seat in recipients[:count]:
                    agents[index, seat].learn(*data.get_samples([row], np.array([target])))
    for seat, agent in learners.export_agents(market_count - 1).items():
        assert_same_samples(agent, agents[market_count - 1, seat])


@pytest.mark.parametrize("seed", range(12))
def test_competition_with_events_equals_plain_agents(seed, monkeypatch):
    monkeypatch.setattr(grouped_batch, "_MIN_CLEARED_SAMPLES", 0)
    monkeypatch.setattr(projections, "_MIN_PAIR_COUNT", 1)  # the wide data sets then use sketches
    monkeypatch.setattr(projections, "_DISTANCE_COST", 0)
    rng = np.random.default_rng(seed)
    is_classification, row_count, is_wide = seed % 2 == 0, (50, 1000, 50)[seed % 3], seed >= 8
    X, y = draw_samples(rng, row_count, is_classification, has_ties=seed % 4 < 2)
    data = ce.Dataset(X @ rng.normal(size=(3, 128)) if is_wide else X, y)
    rules = draw_rules(rng, is_classification) | {"seed_size": 5}

    def run_competition(agent_class):
        agents = [agent_class(n_neighbors) for n_neighbors in (1, 3, 1, 6)]
        competition = ce.Competition(data, agents, rounds=600, replace=True, seed=seed, **rules)
        for step in range(18):
            competition.run(20)
            seat = step % 4
            if step % 3 == 0:
                competition.add_training_rows(seat, np.arange(step, step + 15))
            elif step % 3 == 1:
                competition.delete_training_rows(seat, competition.get_training_rows(seat)[:2])
            else:
                competition.replace_agent(seat, agent_class(1 + step % 5))
            if step == 9:
                competition.enter(agent_class(2))
            if step % 5 == 0:
                competition = pickle.loads(pickle.dumps(competition.run(1)))
        return competition.run().result()

    actual, expected = run_competition(ce.KNN), run_competition(PlainKNN)
    assert actual.to_frame()[["winner", "quality"]].equals(expected.to_frame()[["winner", "quality"]])
    np.testing.assert_array_equal(actual.agent_quality, expected.agent_quality)
    for actual_agent, expected_agent in zip(actual.agents, expected.agents):
        assert_same_samples(actual_agent, expected_agent)


@pytest.mark.parametrize("n_neighbors", [1, 4, 70])
@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("target_type", [int, np.float32, np.float64])
def test_agent_with_repeated_rows_matches_reference(target_type, has_ties, n_neighbors, monkeypatch):
    monkeypatch.setattr(agent_search, "_MIN_GROUPED_SAMPLES", 1)
    rng = np.random.default_rng(n_neighbors)
    rows, _ = draw_samples(rng, 30, True, has_ties)
    agent, reference_agent = ce.KNN(n_neighbors), reference.KNN(n_neighbors)
    for count in (5, 60, 200):
        X, y = rows[rng.integers(20, size=count)], draw_samples(rng, count, target_type is int, has_ties)[1]
        y = y.astype(target_type) + (count == 200 and target_type is int)  # a new label
        agent.learn(X, y)
        expected = train_agent(reference_agent, X, np.array(y.tolist())).predict(rows)
        np.testing.assert_array_equal(agent.predict(rows), expected)
        np.testing.assert_array_equal(agent.predict(rows[-8:]), expected[-8:])
    assert agent_search._REPEAT_INDICES[agent._samples].groups


@pytest.mark.parametrize("market_count", [1, 2])
def test_search_size_is_bounded_by_distinct_rows(market_count):
    data = ce.Dataset(*draw_samples(np.random.default_rng(0), 20, True, has_ties=False))
    market = create_market(data, 2, {"replace": True})
    market.reset(np.concatenate([derive_episode_keys(seed) for seed in range(market_count)]), 500)
    learners, outputs = create_learners(market, {0: ce.KNN(), 1: ce.KNN()}), market.create_actions()
    learners.reset()
    for _ in range(500):
        learners.predict(market.state.query, outputs)
        market.step_round(outputs)
        learners.update(market.round_feedback)
    (batch,) = learners.batches
    assert (batch._sample_count if market_count == 1 else batch._max_size) <= 2 * data.n_train


def test_vector_reads_trained_template_at_each_reset():
    X, y = draw_samples(np.random.default_rng(0), 200, True, has_ties=False)
    incumbent = train_agent(ce.KNN(), X[:2], y[:2])

    def create_vector():
        settings = {"data": ce.Dataset(X, y), "rivals": ce.Trained(incumbent), "max_cycles": 30}
        return gymnasium.make_vec("compete_env/Prediction-v0", 4, **settings)

    def play_episode(envs):
        envs.reset(seed=0)
        return np.array([envs.step(np.zeros(4, int))[1] for _ in range(30)])

    envs = create_vector()
    first_rewards = play_episode(envs)
    incumbent.learn(X, y)
    np.testing.assert_array_equal(second_rewards := play_episode(envs), play_episode(create_vector()))
    assert second_rewards.sum() < first_rewards.sum()


def test_equal_data_sets_share_a_distance_table_and_others_do_not():
    X = np.random.default_rng(0).random((50, 3))
    first, equal, other = (ce.Dataset(features, np.arange(50) % 2) for features in (X, X.copy(), X[::-1]))
    assert get_distance_table(first, 30) is get_distance_table(equal, 30)
    assert not np.array_equal(get_distance_table(first, 30), get_distance_table(other, 30))
