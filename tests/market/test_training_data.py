"""`get_training_rows`, `add_training_rows`, `delete_training_rows` and `replace_agent`."""

import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markets import (
    CLASSIFICATION_DATA,
    PHASED_DATASETS,
    PREFERENCES,
    REGRESSION_DATA,
    get_mutable_rule_strategies,
    phased_markets,
    prediction_markets,
)
from sklearn.linear_model import RidgeClassifier

import compete_env as ce

markets = prediction_markets() | phased_markets


class Recorder:
    """Predicts its last target, and records each call of `learn` as a list of (first feature, target)."""

    def __init__(self):
        self.calls = []

    def learn(self, X, y):
        self.calls.append(list(zip(X[:, 0].tolist(), y.tolist())))

    def predict(self, X):
        return np.full(len(X), self.calls[-1][-1][1] if self.calls else 0)

    @property
    def samples(self):
        return [sample for call in self.calls for sample in call]


class Unlearner(Recorder):
    def unlearn(self, X, y):
        self.unlearned = list(zip(X[:, 0].tolist(), y.tolist()))


class Fragile(Recorder):
    """Raises in `learn` after it has stored the samples, once `failing_sizes` has the size of a call."""

    failing_sizes = ()

    def learn(self, X, y):
        super().learn(X, y)
        if len(y) in self.failing_sizes:
            raise KeyError("boom")


class Locked(Recorder):
    pure_predict = True

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def share_at_random(event, rng):
    seats = rng.integers(len(event.qualities), size=2)
    return [ce.Feedback(seats[0], delay=rng.integers(4)), ce.Feedback(seats[1], target=1)]


def create_competition(agents, data=CLASSIFICATION_DATA, **settings):
    return ce.Competition(data, agents, **{"rounds": 100, "seed": 0} | settings)


@given(market=markets, seed=st.integers(0, 99), draws=st.data())
def test_training_rows_and_replayed_calls_equal_what_agents_received(market, seed, draws):
    data, n_agents, rules = market
    changes = get_mutable_rule_strategies(n_agents)[0]
    changes = {name: changes[name] for name in ("feedback", "delay", "alliances", "label_noise")}
    changes["feedback"] |= st.just(share_at_random)
    competition = create_competition([Recorder] * n_agents, data, seed=seed, **rules)
    competition.run(20).get_training_rows(0)
    competition.change(**draws.draw(st.fixed_dictionaries({}, optional=changes))).run(20)
    competition.enter(Recorder, **{name: 0.1 for name in ("price", "cost") if name in rules})
    competition.run(3).add_training_rows(0, competition.result().users[:4]).run(17)
    competition.change(**draws.draw(st.fixed_dictionaries({}, optional=changes))).run(5).leave(0).run()
    for seat, agent in enumerate(competition.result().agents):
        features = data.features[competition.get_training_rows(seat), 0]
        assert features.tolist() == [feature for feature, _ in agent.samples]
        if seat:
            assert competition.replace_agent(seat, Recorder).result().agents[seat].calls == agent.calls


@given(market=markets, seed=st.integers(0, 99), cuts=st.lists(st.integers(1, 30), max_size=3))
def test_replacing_an_agent_with_an_equal_one_changes_no_winner(market, seed, cuts):
    data, n_agents, rules = market
    templates = [ce.KNN(3), Recorder, ce.Logistic() if data.n_classes else ce.OLS(), ce.KNN(), ce.MLP()]
    competition = create_competition(templates[:n_agents], data, seed=seed, **rules)
    expected = competition.copy().run().result()
    for index, round_count in enumerate([0, *cuts]):
        seat = (seed + index) % n_agents
        (competition.run(round_count) if round_count else competition).replace_agent(seat, templates[seat])
    actual = competition.run().result()
    assert np.array_equal(actual.winners, expected.winners)
    assert np.array_equal(actual.rewards, expected.rewards)


@given(market=markets, seed=st.integers(0, 99))
def test_deletion_removes_only_those_rows_from_the_calls_of_learn(market, seed):
    data, n_agents, rules = market
    competition = create_competition([Recorder] * n_agents, data, seed=seed, **rules).run(40)
    competition.add_training_rows(0, competition.result().users[:5]).run(40)
    rows, calls = competition.get_training_rows(0), competition.result().agents[0].calls
    is_kept = iter(~np.isin(rows, rows[::3]))
    expected = [[sample for sample in call if next(is_kept)] for call in calls]
    competition.delete_training_rows(0, rows[::3])
    assert competition.result().agents[0].calls == list(filter(None, expected))
    assert np.array_equal(competition.get_training_rows(0), rows[~np.isin(rows, rows[::3])])


@pytest.mark.parametrize(
    ("data", "template"),
    [
        (CLASSIFICATION_DATA, ce.KNN(3)),
        (CLASSIFICATION_DATA, ce.MLP()),
        (CLASSIFICATION_DATA, RidgeClassifier()),
        (REGRESSION_DATA, ce.OLS()),
    ],
)
def test_agent_after_deletion_equals_one_that_never_had_the_rows(data, template):
    def withhold_odd_rows(event, rng):
        return [] if event.round < 60 and event.row_index % 2 else [ce.Feedback(0), ce.Feedback(1)]

    competition = create_competition([template] * 2, data, feedback="all").run(60)
    users = competition.result().users
    actual = competition.delete_training_rows(0, users[users % 2 == 1]).run().result()
    expected = create_competition([template] * 2, data, feedback=withhold_odd_rows).run().result()
    assert np.array_equal(actual.agents[0].predict(data.X_test), expected.agents[0].predict(data.X_test))
    assert len(competition.get_training_rows(1)) == 103


@given(
    market=markets,
    seed=st.integers(0, 99),
    interruptions=st.lists(st.sampled_from(["cut", "copy", "pickle"]), min_size=4, max_size=4),
    has_function=st.booleans(),
)
def test_cuts_copies_and_pickles_change_no_winner(market, seed, interruptions, has_function):
    data, n_agents, rules = market
    rules = rules | {"feedback": share_at_random} if has_function else rules
    steps = [
        lambda market: market.add_training_rows(0, market.result().users[:9]),
        lambda market: market.replace_agent(n_agents - 1, lambda: ce.KNN(3)),
        lambda market: market.delete_training_rows(n_agents - 1, market.get_training_rows(n_agents - 1)[::2]),
        lambda market: market.delete_training_rows(0, market.get_training_rows(0)[1::2]),
    ]
    expected = create_competition([ce.KNN()] * n_agents, data, seed=seed, **rules)
    actual = create_competition([ce.KNN()] * n_agents, data, seed=seed, **rules)
    for step, interruption in zip(steps, interruptions):
        step(expected.run(20))
        step(actual.run(7).run(13))
        if interruption != "cut":
            actual = actual.copy() if interruption == "copy" else pickle.loads(pickle.dumps(actual))
    assert np.array_equal(actual.run().result().winners, expected.run().result().winners)
    assert actual.result().events.equals(expected.result().events)


def test_added_rows_have_true_targets_under_permutation_and_noise():
    competition = create_competition([Recorder] * 2, permute_labels=True, label_noise=1, seed=2).run(30)
    rows = competition.get_training_rows(0)
    result = competition.add_training_rows(1, rows).result()
    assert result.label_names.tolist() != [0, 1, 2]
    expected = result.label_names[CLASSIFICATION_DATA.targets[rows]]
    assert [target for _, target in result.agents[1].calls[-1]] == expected.tolist()


@pytest.mark.parametrize("feedback", ["winner", "iid"])
@pytest.mark.parametrize("data", [CLASSIFICATION_DATA, PHASED_DATASETS[CLASSIFICATION_DATA]])
def test_exactly_the_held_out_and_future_rows_are_refused(data, feedback):
    competition = create_competition([Recorder], data, feedback=feedback).run(30)
    future = competition.copy().run()
    reserved = np.concatenate([future.result().users[30:], future.get_training_rows(0)[33:]])
    is_refused = np.isin(data.people, data.people[reserved]) | (np.arange(len(data.people)) >= data.n_train)
    for row in np.flatnonzero(is_refused):
        with pytest.raises(ValueError, match=r"held-out|still to come"):
            competition.add_training_rows(0, [row])
    competition.add_training_rows(0, np.flatnonzero(~is_refused))
    assert np.array_equal(competition.run().result().users, future.result().users)


ORDERED_DATA = ce.Dataset(np.arange(400.0)[:, None], np.arange(400) % 2, ordered=True)
LATER_ORDERED_DATA = ce.Dataset(np.arange(400.0, 800)[:, None], np.arange(400) % 2, ordered=True)


@pytest.mark.parametrize(
    ("data", "rules", "round_count", "past_rows"),
    [
        (ORDERED_DATA, {"first_user": 50}, 0, range(50)),
        (ORDERED_DATA, {}, 30, range(33)),
        (ORDERED_DATA, {"replace": True}, 30, range(33)),
        (ORDERED_DATA, {"feedback": "iid", "keep_controls": True}, 30, range(63)),
        (ce.Phases([(ORDERED_DATA, 20), (LATER_ORDERED_DATA, 80)]), {}, 30, [*range(23), *range(300, 310)]),
    ],
)
def test_ordered_data_accepts_only_rows_that_the_market_has_reached(data, rules, round_count, past_rows):
    competition = create_competition([Recorder], data, **rules)
    if round_count:
        competition.run(round_count)
    for row in np.setdiff1d(np.arange(data.n_train), past_rows):
        with pytest.raises(ValueError, match="still to come"):
            competition.add_training_rows(0, row)
    assert len(competition.add_training_rows(0, past_rows).result().agents[0].calls[-1]) == len(past_rows)


def test_added_rows_enter_the_training_record_and_leave_later_seed_sets_alone():
    competition = create_competition([ce.KNN()], rounds=20).run(20)
    unchanged = competition.copy()
    unused_rows = np.setdiff1d(np.arange(CLASSIFICATION_DATA.n_train), competition.get_training_rows(0))
    agent = competition.add_training_rows(0, unused_rows).result().agents[0]
    with pytest.raises(ValueError, match=f"used {CLASSIFICATION_DATA.n_train} of the users"):
        create_competition([ce.Trained(agent)])
    seed_sets = [market.get_training_rows(market.enter(ce.KNN())) for market in (competition, unchanged)]
    assert np.array_equal(*seed_sets)


def test_delayed_samples_arrive_after_deletion_and_replacement():
    competition = create_competition([Recorder], delay=10, seed_size=0).run(25)
    users = competition.result().users
    with pytest.raises(ValueError, match="has not learned"):
        competition.delete_training_rows(0, users)
    competition.delete_training_rows(0, users[:15]).replace_agent(0, Recorder).run(10)
    assert np.array_equal(competition.get_training_rows(0), users[15:])
    assert len(competition.result().agents[0].samples) == 10


def test_unlearn_gets_the_samples_as_they_were_given():
    competition = create_competition([Unlearner], label_noise=0.5, replace=True, rounds=300).run()
    rows, before = competition.get_training_rows(0), competition.result().agents[0]
    after = competition.delete_training_rows(0, set(rows[:30])).result().agents[0]
    assert after.unlearned == [sample for sample, row in zip(before.samples, rows) if row in rows[:30]]
    assert len(after.unlearned) > 30
    assert after.calls == before.calls
    assert not hasattr(before, "unlearned")


@pytest.mark.parametrize("agent_class", [Recorder, Unlearner])
def test_trained_agent_forgets_earlier_rows_only_through_unlearn(agent_class):
    earlier = create_competition([agent_class], rounds=10, seed=1).run().result()
    competition = create_competition([ce.Trained(earlier.agents[0])], replace=True).run(5)
    rows = competition.get_training_rows(0)
    assert np.array_equal(rows, competition.result().users)
    if agent_class is Unlearner:
        agent = competition.delete_training_rows(0, earlier.users[:1]).result().agents[0]
        assert agent.unlearned == earlier.agents[0].calls[1]
        return
    with pytest.raises(ValueError, match="unlearn"):
        competition.delete_training_rows(0, earlier.users[:1])
    assert competition.delete_training_rows(0, rows).result().agents[0].calls == earlier.agents[0].calls


def test_earlier_row_is_unlearned_once_for_each_trained_agent():
    earlier = create_competition([Unlearner], rounds=10, seed=1).run().result()
    template = ce.Trained(earlier.agents[0])
    competition = create_competition([template], replace=True).delete_training_rows(0, earlier.users[:2])
    with pytest.raises(ValueError, match="has not learned"):
        competition.delete_training_rows(0, earlier.users[1:3])
    competition.replace_agent(0, template).delete_training_rows(0, earlier.users[1])
    assert competition.result().agents[0].unlearned == earlier.agents[0].calls[2]


class CountingUnlearner(Unlearner):
    """Has state that the inherited `unlearn` does not know."""

    sample_count = 0

    def learn(self, X, y):
        super().learn(X, y)
        self.sample_count += len(y)


@pytest.mark.parametrize("wrapper", [None, "transform", "conversion"])
def test_subclass_that_overrides_learn_is_rebuilt_without_inherited_unlearn(wrapper):
    template = CountingUnlearner()
    if wrapper == "transform":
        template = ce.TransformedAgent(template, np.negative)
    elif wrapper == "conversion":
        earlier = create_competition([template], rounds=1, seed=2, permute_labels=True).run().result()
        template = ce.Trained(earlier.agents[0])
    competition = create_competition([template], replace=True).run(5)
    agent = competition.delete_training_rows(0, competition.result().users).result().agents[0]
    assert (agent.agent if wrapper else agent).sample_count == (4 if wrapper == "conversion" else 3)


class LockedTaskReader(Locked):
    def reset(self, task, rng):
        self.task = task


def test_rebuilt_and_replaced_agents_get_the_task_of_the_seats_first_agent():
    competition = create_competition([LockedTaskReader] * 2, rounds=10).run(5)
    for _ in range(2):
        competition.enter(LockedTaskReader)
    for seat in (0, 2):
        competition.replace_agent(seat, LockedTaskReader)
    competition.delete_training_rows(1, competition.get_training_rows(1)[0])
    assert [agent.task.n_agents for agent in competition.run().result().agents] == [2, 2, 3, 4]


def test_record_measures_all_seats_on_the_rows_that_no_trained_agent_knows():
    data = CLASSIFICATION_DATA
    held_out_data = ce.Dataset(data.X_test, data.y_test, test=(data.X, data.y))
    template = ce.Trained(ce.compete(held_out_data, [ce.KNN()], rounds=60, seed=0).agents[0])
    competition = create_competition([ce.KNN()] * 2, replace=True, record_every=10).run(10)
    initial_quality = competition.result().population_quality[1]
    qualities = []
    for change in (
        lambda: competition.replace_agent(0, template),
        lambda: competition.replace_agent(0, ce.KNN()),
        lambda: competition.enter(template),
    ):
        change()
        result = competition.result()
        recorded = result.history.query("round == 10")["population_quality"]
        assert np.array_equal(recorded, result.population_quality)
        qualities.append(result.population_quality[1])
    assert qualities[0] == qualities[2] != qualities[1] == initial_quality


def test_trained_replacement_learns_no_earlier_sample():
    competition = create_competition([Recorder]).run(10).replace_agent(0, ce.Trained(Recorder())).run(4)
    assert np.array_equal(competition.get_training_rows(0), competition.result().users[10:])
    assert len(competition.result().agents[0].samples) == 4


def test_rebuild_ignores_later_changes_to_template_and_factory():
    template, neighbor_counts = ce.KNN(3), iter([5])
    competition = create_competition([template, lambda: ce.KNN(next(neighbor_counts))]).run(10)
    template.n_neighbors = 1
    for seat in (0, 1):
        competition.delete_training_rows(seat, competition.get_training_rows(seat)[0])
    assert [agent.n_neighbors for agent in competition.result().agents] == [3, 5]


@pytest.mark.parametrize(
    ("method", "argument", "error", "message"),
    [
        ("add_training_rows", lambda rows: [-1], ValueError, "indices from 0 to 399"),
        ("add_training_rows", lambda rows: [*rows, 399], ValueError, "held-out"),
        ("add_training_rows", lambda rows: rows > 0, ValueError, "integer row indices"),
        ("add_training_rows", lambda rows: [0.5], ValueError, "integer row indices"),
        ("add_training_rows", lambda rows: rows[:2], ce.AgentError, "KeyError in learn at round 50"),
        ("delete_training_rows", lambda rows: [rows], ValueError, "shape"),
        ("delete_training_rows", lambda rows: [*rows, 399], ValueError, "has not learned the rows 399"),
        ("delete_training_rows", lambda rows: rows[:1], ce.AgentError, "KeyError"),
        ("replace_agent", lambda rows: Fragile, ce.AgentError, "KeyError"),
        ("replace_agent", lambda rows: ce.OLS(), ValueError, "does not support"),
    ],
)
def test_refused_call_changes_nothing(monkeypatch, method, argument, error, message):
    competition = create_competition([Fragile, ce.KNN()], record_every=50).run(50)
    expected = competition.copy().run().result()
    monkeypatch.setattr(Fragile, "failing_sizes", (2, 3))
    with pytest.raises(error, match=message):
        getattr(competition, method)(0, argument(competition.get_training_rows(0)))
    actual = competition.run().result()
    assert actual.agents[0].calls == expected.agents[0].calls
    assert actual.history.equals(expected.history)
    assert actual.events.empty


def test_agent_that_cannot_be_copied_is_trained_in_place_and_rebuilt_by_its_factory():
    competition = create_competition([Locked], rounds=5).run()
    rows = competition.get_training_rows(0)
    competition.add_training_rows(0, rows[:2]).delete_training_rows(0, rows[0])
    assert list(map(len, competition.result().agents[0].calls)) == [2, 1, 1, 1, 1, 1, 1]

    agent = Locked()
    with pytest.raises(ValueError, match="same object"):
        create_competition([lambda: agent]).delete_training_rows(0, rows[0])


def test_operation_calls_no_other_seat():
    class Counter(ce.KNN):
        pure_predict, patience = True, 1000

        def predict(self, X):
            predicting_agents.append(self.n_neighbors)
            return super().predict(X)

    predicting_agents = []
    competition = create_competition([Counter(1), Counter(2)]).run(10)
    competition.delete_training_rows(0, competition.get_training_rows(0)[:1]).run()
    assert predicting_agents == [1, 2, 1]


def test_operations_appear_in_events_history_and_plots_but_not_in_earlier_results():
    competition = create_competition({"a": ce.KNN(), "b": ce.KNN()}, record_every=50).run(50)
    earlier, rows = competition.result(), competition.get_training_rows("a")
    competition.add_training_rows("b", rows[:3]).delete_training_rows("a", rows).replace_agent("b", ce.KNN(5))
    result = competition.result()
    assert result.events.to_numpy().tolist() == [
        [50, "add_training_rows", "b", "3 rows"],
        [50, "delete_training_rows", "a", f"{len(rows)} rows"],
        [50, "replace_agent", "b", "KNN(n_neighbors=5)"],
    ]
    for each_result in (earlier, result):
        assert np.array_equal(each_result.history["population_quality"][-2:], each_result.population_quality)
    assert earlier.population_quality[0] > result.population_quality[0]
    assert "round 50: b adds 3 rows\n" in str(result)
    assert result.seats["agent"].tolist() == ["KNN", "KNN(n_neighbors=5)"]
    assert "a deletes" in competition.run().result().plot_history().axes[0].texts[0].get_text()


class Memory:
    def __init__(self):
        self.pairs = []

    def learn(self, X, y):
        self.pairs += zip(X, y)

    def predict(self, X):
        return [[len(self.pairs)] for _ in X]


def test_generation_samples_survive_every_operation():
    def copy_winner(event, rng):
        return [
            ce.Feedback(0, event.predictions[event.winner], delay=1),
            ce.Feedback(0, None),
            ce.Feedback(0),
        ]

    prompts = [f"prompt {index}" for index in range(40)]
    data = ce.Dataset(prompts, [(index, index) for index in range(40)], task="generation")
    quality = ce.PerOutput(lambda prompt, reference, output: 0)
    competition = create_competition([Memory] * 2, data, rounds=10, quality=quality, label_noise=0.5).run(4)
    competition.change(feedback=copy_winner).run(3).change(feedback="all").run()
    seed_rows = competition.get_training_rows(1)[:2]
    pairs = competition.add_training_rows(0, seed_rows).result().agents[0].pairs
    assert pairs[-2:] == list(zip(data.get_inputs(seed_rows), data.get_targets(seed_rows)))
    assert {type(target) for _, target in pairs} == {tuple, list, type(None)}
    competition.delete_training_rows(0, competition.get_training_rows(0)[0]).replace_agent(0, Memory)
    assert competition.result().agents[0].pairs == pairs[1:]


def test_replacement_transforms_the_seats_rows_in_one_batch():
    batch_sizes = []

    def transform(X):
        batch_sizes.append(len(X))
        return X[:, 1:3]

    competition = create_competition([Recorder]).run(40)
    agent = competition.replace_agent(0, ce.TransformedAgent(Recorder(), transform)).result().agents[0]
    assert batch_sizes == [43]
    assert list(map(len, agent.agent.calls)) == [3] + [1] * 40
    assert agent._has_learned()
    assert len(competition.run().result().agents[0].agent.samples) == 103


def test_recommender_market_refuses_the_operations():
    competition = ce.Competition(PREFERENCES, [ce.Greedy()], rounds=5)
    with pytest.raises(ValueError, match="get_training_rows is for a prediction market"):
        competition.get_training_rows(0)
    with pytest.raises(ValueError, match="replace_agent is for a prediction market"):
        competition.replace_agent(0, ce.Greedy())


class UncompiledKNN(ce.KNN):
    """A subclass, which the market calls through its methods."""


@pytest.mark.parametrize("seed", range(3))
def test_compiled_knn_equals_python_knn_after_random_operations(seed):
    winners = []
    for agent_class in (ce.KNN, UncompiledKNN):
        rng = np.random.default_rng(seed)
        rules = {"replace": True, "rounds": 600, "feedback": ["winner", "all", share_at_random][seed]}
        competition = create_competition([agent_class(3), agent_class(), agent_class(2)], **rules)
        for seat, operation in rng.integers(3, size=(30, 2)):
            rows = competition.run(20).get_training_rows(seat)
            if operation == 0:
                competition.add_training_rows(seat, rng.integers(300, size=rng.integers(500)))
            elif operation == 1:
                competition.delete_training_rows(seat, rows[: rng.integers(len(rows) + 1)])
            else:
                competition.replace_agent(seat, agent_class(int(rng.integers(1, 6))))
        result = competition.result()
        winners.append([*result.winners, *result.population_quality])
    assert winners[0] == winners[1]
