"""Seat entry, seat exit and rule changes during a run, in both markets."""

import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from markets import (
    BUILT_IN_CHOICES,
    CLASSIFICATION_DATA,
    PREFERENCES,
    REGRESSION_DATA,
    ConstantPredictor,
    WinStayChoice,
    get_mutable_rule_strategies,
    make_dataset,
    phased_markets,
    prediction_markets,
    recommendation_rules,
)

import compete_env as ce

ROUNDS = 110
seeds = st.integers(0, 1000)
markets = prediction_markets() | phased_markets


class KNNSubclass(ce.KNN):
    """A subclass, which runs through its Python methods instead of the compiled batch."""


@st.composite
def event_sequences(draw, n_agents, entrant_rules, rule_changes):
    """Generate events in round order for `n_agents` seats. An entrant is its first constructor argument."""
    present = list(range(n_agents))
    events = []
    for t in sorted(draw(st.lists(st.sampled_from([1, 2, 20, 24, 50, 51, 95, ROUNDS - 1]), max_size=6))):
        kind = draw(st.sampled_from(["enter", "change", "change", *["leave"] * bool(present)]))
        if kind == "enter":
            events.append((t, kind, draw(st.integers(1, 3)), draw(entrant_rules)))
            present.append(n_agents)
            n_agents += 1
        elif kind == "leave":
            events.append((t, kind, present.pop(draw(st.integers(0, len(present) - 1)))))
        else:
            events.append((t, kind, draw(rule_changes(n_agents))))
    return events


@st.composite
def markets_with_events(draw):
    data, n_agents, rules = draw(markets)
    if draw(st.booleans()):
        rules.setdefault("price", 0.25)
    entrant_rules = {"seed_size": st.integers(0, 4)}
    if "price" in rules:
        entrant_rules |= {"price": st.sampled_from([0, 0.5]), "cost": st.just(0.125)}

    def rule_changes(n_agents):
        strategies, softmax_strategies = get_mutable_rule_strategies(n_agents)
        if "price" not in rules:
            del strategies["price"]
        if isinstance(rules.get("choice"), ce.Reputation | None):
            strategies |= softmax_strategies | {
                "choice": st.sampled_from([None, ce.Reputation(4, 0.1, initial_score=0.5)])
            }
            if rules.get("replace"):
                strategies["switching_cost"] = st.sampled_from([0, 0.75])
        names = st.lists(st.sampled_from(sorted(strategies)), min_size=1, max_size=3, unique=True)
        return names.flatmap(lambda names: st.fixed_dictionaries({name: strategies[name] for name in names}))

    return (
        data,
        n_agents,
        rules,
        draw(event_sequences(n_agents, st.fixed_dictionaries(entrant_rules), rule_changes)),
    )


def instantiate_entrants(events, agent_class):
    """Return `events` with each entrant's constructor argument replaced by an instance of `agent_class`."""
    return [
        (t, kind, agent_class(detail) if kind == "enter" else detail, *entrant_rules)
        for t, kind, detail, *entrant_rules in events
    ]


def run_events(market, events, copy_market):
    """Run `market` to the end, applying each of `events` to a fresh `copy_market(market)`."""
    for t, kind, detail, *entrant_rules in events:
        market = copy_market(market.run(t - market.round) if t > market.round else market)
        if kind == "enter":
            market.enter(detail, **entrant_rules[0])
        elif kind == "leave":
            market.leave(detail)
        else:
            market.change(**detail)
    return market.run().result()


def pickle_round_trip(market):
    return pickle.loads(pickle.dumps(market))


@settings(max_examples=200)
@given(
    markets_with_events(),
    seeds,
    st.sampled_from([ce.KNN, KNNSubclass]),
    st.sampled_from([ce.Competition.copy, pickle_round_trip]),
)
def test_prediction_market_with_events_matches_reference(market, seed, agent_class, copy_market):
    data, n_agents, rules, events = market
    reference_agents = [reference.KNN(1 + seat % 2) for seat in range(n_agents)]
    reference_events = instantiate_entrants(events, reference.KNN)
    winners, qualities, rewards = reference.compete(
        data, reference_agents, ROUNDS, seed, reference_events, **rules
    )
    agents = [(agent_class if seat else ce.KNN)(1 + seat % 2) for seat in range(n_agents)]
    market = ce.Competition(data, agents, rounds=ROUNDS, seed=seed, record_every=25, **rules)
    result = run_events(market, instantiate_entrants(events, agent_class), copy_market)
    np.testing.assert_array_equal(result.winners, winners)
    np.testing.assert_allclose(result.qualities, qualities, atol=1e-9)
    np.testing.assert_allclose(result.rewards, rewards, atol=1e-9)
    reference_agents += [event[2] for event in reference_events if event[1] == "enter"]
    for agent, reference_agent in zip(result.agents, reference_agents, strict=True):
        assert agent._samples.X[: agent._samples.count].tolist() == reference_agent.X
        assert agent._samples.y[: agent._samples.count].tolist() == reference_agent.y
    assert len(result.history) == 6 * len(reference_agents)
    assert str(result)
    assert result.measures()["served"] == np.mean(winners >= 0)


def recommender_rule_changes(n_agents):
    options = {
        "choice": st.sampled_from(BUILT_IN_CHOICES),
        "feedback": st.sampled_from(["winner", "iid", "all"]),
    }
    return st.fixed_dictionaries({}, optional=options)


class FactorizationSubclass(ce.MatrixFactorization):
    """A subclass, which runs through its Python methods instead of the compiled batch."""


@settings(max_examples=100)
@given(
    recommendation_rules.filter(lambda rules: not isinstance(rules.get("choice"), WinStayChoice)),
    event_sequences(2, st.fixed_dictionaries({"seed_size": st.integers(0, 6)}), recommender_rule_changes),
    seeds,
    st.sampled_from([ce.MatrixFactorization, FactorizationSubclass]),
)
def test_recommender_market_with_events_matches_reference(rules, events, seed, agent_class):
    reference_agents = [ce.MatrixFactorization() for _ in range(2)]
    reference_events = instantiate_entrants(events, ce.MatrixFactorization)
    winners, qualities = reference.recommend(
        PREFERENCES, reference_agents, ROUNDS, seed, reference_events, **rules
    )
    market = ce.Competition(
        PREFERENCES, [ce.MatrixFactorization(), agent_class()], rounds=ROUNDS, seed=seed, **rules
    )
    result = run_events(market, instantiate_entrants(events, agent_class), pickle_round_trip)
    np.testing.assert_array_equal(result.winners, winners)
    np.testing.assert_array_equal(result.qualities, qualities)
    assert str(result)
    assert result.measures()["served"] == np.mean(winners >= 0)


def assert_results_equal(first, second):
    for name in ("users", "winners", "qualities", "rewards", "agent_quality", "population_quality"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)
    pd.testing.assert_frame_equal(first.history, second.history, rtol=1e-12)
    assert first.seats.equals(second.seats)


@given(markets, seeds)
def test_predictor_entering_at_round_0_equals_initial_seat(market, seed):
    data, n_agents, rules = market
    entrant_rules = {"seed_size": 5} | ({"price": 0.5, "cost": 0.125} if "price" in rules else {})
    agents = [ce.KNN(), ce.MLP(4, retrain_every=3)] * 3
    options = {"rounds": ROUNDS, "seed": seed, "record_every": 50}
    competition = ce.Competition(data, agents[:n_agents], **options, **rules)
    assert competition.enter(ce.MLP(3), **entrant_rules) == n_agents
    result = competition.run().result()
    assert result.rules.seed_size.values[n_agents] == 5
    assert_results_equal(
        result,
        ce.compete(data, [*agents[:n_agents], ce.MLP(3)], **options, **result.rules.get_non_defaults()),
    )


@given(recommendation_rules, seeds)
def test_recommender_entering_at_round_0_equals_initial_seat(rules, seed):
    agents = [ce.Thompson(), ce.Greedy(), ce.MatrixFactorization()]
    options = {"seed": seed, "record_every": 900}
    competition = ce.Competition(PREFERENCES, agents[:2], **options, **rules)
    competition.enter(agents[2])
    assert_results_equal(competition.run().result(), ce.compete(PREFERENCES, agents, **options, **rules))


@pytest.mark.parametrize(
    "data",
    [
        CLASSIFICATION_DATA,
        ce.Dataset(CLASSIFICATION_DATA.features, CLASSIFICATION_DATA.targets, ordered=True),
    ],
)
def test_late_entrant_gets_seed_set_and_rng_of_its_seat_index(data):
    rules = {"rounds": 100, "seed": 3, "seed_size": 4} | ({"first_user": 20} if data.ordered else {})
    baseline = ce.Competition(data, [ce.KNN(), ConstantPredictor(), ce.MLP()], **rules).result()
    market = ce.Competition(data, [ce.KNN()], **rules).run(60)
    market.enter(ConstantPredictor())
    market.enter(ce.MLP())
    np.testing.assert_equal(market.result().agents[1].learn_calls, baseline.agents[1].learn_calls)
    np.testing.assert_equal(market.result().agents[2].layers, baseline.agents[2].layers)


@pytest.mark.parametrize(
    "rules", [{}, {"feedback": "iid", "delay": 5}, {"feedback": "iid", "feedback_rate": 0.5}]
)
def test_entries_preserve_users_and_reuse_no_rows(rules):
    market = ce.Competition(CLASSIFICATION_DATA, [ConstantPredictor()] * 2, rounds=120, seed=0, **rules)
    for size in (20, 1, 33):
        market.run(30).enter(ConstantPredictor(), seed_size=size)
    result = market.leave(0).run().result()
    np.testing.assert_array_equal(
        result.users, ce.compete(CLASSIFICATION_DATA, [ConstantPredictor()], rounds=120, seed=0).users
    )
    rows = [row for agent in result.agents for X, _ in agent.learn_calls for row in X[:, 0].tolist()]
    rows += CLASSIFICATION_DATA.features[result.users, 0].tolist() if rules else []
    assert len(set(rows)) == len(rows) >= 180


class CountingAgent(ConstantPredictor):
    predict_count = 0

    def predict(self, X):
        self.predict_count += len(X)
        return super().predict(X)


@pytest.mark.parametrize("rules", [{"feedback": "all"}, {"alliances": ((0, 1),)}])
def test_absent_seat_does_not_predict_win_or_learn(rules):
    market = ce.Competition(
        CLASSIFICATION_DATA,
        [CountingAgent()] * 2,
        rounds=100,
        seed=0,
        delay=10,
        seed_size=0,
        epsilon=0.5,
        **rules,
    )
    market.run(40).leave(1).run(20).enter(CountingAgent())
    result = market.change(alliances=((0, 1, 2),)).run().result()
    assert [agent.predict_count for agent in result.agents] == [100, 40, 40]
    assert set(result.winners[:40]) == {0, 1}
    assert set(result.winners[40:]) == {0, 2}
    assert set(result.winners[40:60]) != {0, 2}
    learned_row_ids = [[X[0, 0] for X, _ in agent.learn_calls] for agent in result.agents]
    assert learned_row_ids == [
        CLASSIFICATION_DATA.features[result.users[span], 0].tolist() for span in np.s_[:90, :30, 60:90]
    ]


def test_seat_measures_cover_only_rounds_when_present():
    market = ce.Competition(
        CLASSIFICATION_DATA, {"old": ConstantPredictor(0)}, rounds=200, seed=0, record_every=50
    )
    market.run(50).enter(ConstantPredictor(2), name="new")
    result = market.run(100).leave("old").run().result()
    y = CLASSIFICATION_DATA.targets[result.users]
    winners = result.winners
    assert result.agent_quality.tolist() == [np.mean(y[:150] == 0), np.mean(y[50:] == 2)]
    assert result.seats["share"].tolist() == pytest.approx(
        [np.mean(winners[:150] == 0), np.mean(winners[50:] == 1)]
    )
    assert result.market_share.tolist() == [np.mean(winners == 0), np.mean(winners == 1)]
    assert result.seats[["entered", "left"]].fillna(-1).to_numpy().tolist() == [[0, 150], [50, -1]]
    has_value = result.history.set_index(["seat", "round"]).notna()
    assert has_value.loc["old", "population_quality"].tolist() == [True, True, True, True, False]
    assert has_value.loc["new", "population_quality"].tolist() == [False, True, True, True, True]
    assert has_value.loc["new", "share"].tolist() == [False, False, True, True, True]
    measures = result.measures()
    assert measures["population_quality"] == np.mean(CLASSIFICATION_DATA.y_test == 2)
    assert measures["diversity"] == measures["specialization_index"] == 0
    assert result.events[["round", "event", "seat"]].to_numpy().tolist() == [
        [50, "enter", "new"],
        [150, "leave", "old"],
    ]
    assert str(result).endswith("round 50: new enters\nround 150: old leaves")


@pytest.mark.parametrize(("data", "agent"), [(REGRESSION_DATA, ce.KNN()), (PREFERENCES, ce.Greedy())])
def test_market_without_seats_serves_no_users(data, agent):
    market = ce.Competition(data, [agent], rounds=60, seed=0, record_every=10)
    empty_result = market.run(20).leave(0).run(20).result()
    assert empty_result.served == 0.5
    assert "served 0.500" in str(empty_result)
    assert market.shares(20).tolist() == [0]
    assert np.isnan(empty_result.measures()["population_quality"])
    assert empty_result.plot()
    market.enter(agent)
    assert market.run().result().winners.tolist() == [0] * 20 + [-1] * 20 + [1] * 20


def test_trained_entrant_keeps_its_samples_and_gets_no_seed_set():
    past, present = CLASSIFICATION_DATA.split_rows(0.5)
    trained_agent = ce.compete(past, [ce.KNN()], rounds=50, seed=1).agents[0]
    market = ce.Competition(present, [ce.KNN()], seed=0).run(40)
    market.enter(ce.Trained(trained_agent))
    result = market.run().result()
    assert result.agents[1]._samples.count == 53 + np.sum(result.winners == 1)
    assert trained_agent._samples.count == 53


def test_entrant_seed_size_does_not_affect_later_entrants():
    market = ce.Competition(CLASSIFICATION_DATA, [ConstantPredictor()], rounds=50, seed=0, seed_size=20).run(
        10
    )
    market.enter(ConstantPredictor(), seed_size=7)
    market.enter(ConstantPredictor())
    assert [len(agent.learn_calls[0][1]) for agent in market.result().agents] == [20, 7, 20]


def test_removing_custom_choice_restores_softmax_rules():
    market = ce.Competition(CLASSIFICATION_DATA, [ce.KNN()] * 2, seed=0, alpha=7, outside_option=0.5)
    assert market.change(choice=lambda qualities: [1, 0]).run(30).shares().tolist() == [1, 0]
    assert market.change(choice=None).result().rules.get_non_defaults() == {"alpha": 7, "outside_option": 0.5}


def test_progress_callback_can_modify_market():
    def remove_seat_at_round_50(completed, total):
        if completed == 50:
            market.leave(0)

    market = ce.Competition(
        CLASSIFICATION_DATA,
        [ce.KNN()] * 2,
        rounds=100,
        seed=0,
        record_every=50,
        progress=remove_seat_at_round_50,
    )
    assert market.run().shares(50).tolist() == [0, 1]


class FailingAgent(ConstantPredictor):
    def learn(self, X, y):
        raise OSError("full")


ORDERED_DATA = ce.Dataset(CLASSIFICATION_DATA.features, CLASSIFICATION_DATA.targets, ordered=True)
INVALID_OPERATIONS = [
    (
        CLASSIFICATION_DATA,
        {},
        lambda market: market.enter(ce.KNN(), seed_size=95),
        "needs 95 seed rows, but data has 94 left",
    ),
    (
        CLASSIFICATION_DATA,
        {"feedback": "iid", "rounds": 147},
        lambda market: market.enter(ce.KNN()),
        "has 0 left",
    ),
    (ORDERED_DATA, {}, lambda market: market.enter(ce.KNN()), "raise first_user"),
    (ORDERED_DATA, {}, lambda market: market.enter(ce.Trained(ce.KNN()), seed_size=9), "no seed set"),
    (ORDERED_DATA, {}, lambda market: market.change(feedback="iid"), "keep_controls=True"),
    (CLASSIFICATION_DATA, {}, lambda market: market.change(feedback="iid"), "needs 76 more rows"),
    (CLASSIFICATION_DATA, {}, lambda market: market.enter(FailingAgent()), "agent_2 .* on its seed set"),
    (CLASSIFICATION_DATA, {}, lambda market: market.enter(ce.Greedy()), "no predict"),
    (CLASSIFICATION_DATA, {}, lambda market: market.enter(ce.KNN(), name="agent_0"), "already a seat named"),
    (
        CLASSIFICATION_DATA,
        {},
        lambda market: market.enter(ce.KNN(), alpha=3),
        "per-seat rules .* got 'alpha'",
    ),
    (CLASSIFICATION_DATA, {}, lambda market: market.enter(ce.KNN(), price=1), "have no price"),
    (
        CLASSIFICATION_DATA,
        {"price": ce.PerAgent([1, 2])},
        lambda market: market.enter(ce.KNN()),
        "needs price=",
    ),
    (CLASSIFICATION_DATA, {}, lambda market: market.leave(1), "seat 1 has already left, at round 20"),
    (CLASSIFICATION_DATA, {}, lambda market: market.leave(2), "seat must be .* 0 to 1"),
    (CLASSIFICATION_DATA, {}, lambda market: market.leave("x"), "no seat named 'x'"),
    *(
        (
            CLASSIFICATION_DATA,
            {},
            lambda market, name=name: market.change(alpha=9, **{name: 1}),
            f"{name} cannot change",
        )
        for name in ce.PredictionRules.immutable_rules
    ),
    (CLASSIFICATION_DATA, {}, lambda market: market.change(alpah=9), "did you mean 'alpha'"),
    (CLASSIFICATION_DATA, {}, lambda market: market.change(alpha=9, alliances=((0, 2),)), "seat 2"),
    (
        CLASSIFICATION_DATA,
        {},
        lambda market: market.change(alpha=ce.PerUser(lambda rng, size: [1])),
        "PerUser",
    ),
    (PREFERENCES, {}, lambda market: market.leave(1), "already left"),
    (PREFERENCES, {}, lambda market: market.change(seed_size=3), "seed_size cannot change"),
    (PREFERENCES, {}, lambda market: market.change(alpha=3), "does not apply"),
    (PREFERENCES, {}, lambda market: market.enter(ce.KNN()), "no recommend"),
]


@pytest.mark.parametrize(("data", "rules", "operation", "message"), INVALID_OPERATIONS)
def test_rejected_operation_leaves_market_unchanged(data, rules, operation, message):
    agents = [ce.Greedy() if data is PREFERENCES else ce.KNN()] * 2
    market = ce.Competition(data, agents, seed=0, record_every=30, **{"rounds": 200} | rules)
    market_copy = market.run(20).leave(1).run(10).copy()
    with pytest.raises((ValueError, TypeError, ce.AgentError), match=message):
        operation(market)
    assert_results_equal(market.run().result(), market_copy.run().result())
    assert len(market.result().events) == 1


class MembershipAwareChoice(WinStayChoice):
    def set_seats(self, seats):
        self.present = seats

    def choose(self, user):
        present = getattr(self, "present", range(2))
        return present[user % len(present)]


def test_custom_recommender_choice_is_notified_of_present_seats():
    market = ce.Competition(
        PREFERENCES, [ce.Greedy()] * 2, rounds=200, seed=0, choice=MembershipAwareChoice()
    ).run(100)
    market.enter(ce.Greedy(), seed_size=5)
    result = market.leave(0).run().result()
    np.testing.assert_array_equal(result.winners, result.users % 2 + (np.arange(200) >= 100))
    with pytest.raises(ValueError, match=r"has left.*set_seats"):
        ce.Competition(PREFERENCES, [ce.Greedy()] * 2, seed=0, choice=WinStayChoice()).leave(0).run()


def test_entrant_accepts_bias_by_group():
    bias = ce.PerGroup("side", {"east": [50]})
    market = ce.Competition(
        make_dataset("classification"), [ConstantPredictor()], rounds=90, seed=0, alpha=0, bias=bias
    )
    market.enter(ConstantPredictor(), bias={"west": 50})
    result = market.run().result()
    np.testing.assert_array_equal(result.winners, CLASSIFICATION_DATA.groups["side"].codes[result.users])


def test_competition_repr_counts_present_seats():
    competition = ce.Competition("digits", [ce.KNN()] * 2, rounds=10, seed=0)
    assert repr(competition) == "<Competition: 2 agents on digits, round 0 of 10>"
    assert repr(competition.leave(0)) == "<Competition: 1 agent on digits, round 0 of 10>"
