"""A function as the rule `feedback`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markets import (
    CLASSIFICATION_DATA,
    PREFERENCES,
    REGRESSION_DATA,
    ConstantPredictor,
    phased_markets,
    play_unbatched,
    prediction_markets,
)

import compete_env as ce


def send_to_winner(event, rng):
    return [ce.Feedback(event.winner)]


def send_to_all(event, rng):
    return [ce.Feedback(seat) for seat in range(len(event.predictions))]


def send_late(event, rng):
    return [ce.Feedback(event.winner, delay=4)]


def share_winning_output(event, rng):
    output = event.predictions[event.winner]
    return [
        ce.Feedback(seat, delay=2) if seat == event.winner else ce.Feedback(seat, output, delay=2)
        for seat in range(len(event.predictions))
        if rng.random() < 0.8
    ]


def create_agents(data, n_agents):
    return [ce.KNN(), ce.KNN(3), ce.Logistic() if data.n_classes else ce.OLS(), ce.KNN(), ce.KNN()][:n_agents]


@given(
    market=prediction_markets() | phased_markets,
    seed=st.integers(0, 99),
    function=st.sampled_from([send_to_winner, send_to_all, send_late]),
)
def test_function_that_imitates_a_rule_gives_its_winners(market, seed, function):
    data, n_agents, rules = market
    equivalent_rules = {
        "feedback": "all" if function is send_to_all else "winner",
        "delay": rules.get("delay", 0) + 4 * (function is send_late),
    }
    competitions = []
    for changes in (equivalent_rules, {"feedback": function}):
        competition = ce.Competition(
            data, create_agents(data, n_agents), rounds=100, seed=seed, **rules | changes
        )
        competition.run(30).enter(ce.KNN(), **{name: 0.1 for name in ("price", "cost") if name in rules})
        competitions.append(competition.run(30).leave(0).run(20).change(feedback="winner", delay=1).run())
    expected, actual = competitions
    assert np.array_equal(actual.result().winners, expected.result().winners)
    for seat in range(n_agents + 1):
        assert np.array_equal(actual.get_training_rows(seat), expected.get_training_rows(seat))


@pytest.mark.parametrize(
    "rules", [{}, {"permute_labels": True}, {"quality": "brier", "permute_labels": True}]
)
def test_stored_events_describe_their_own_rounds(rules):
    events = []

    def store_event(event, rng):
        events.append(event)
        return [ce.Feedback(event.winner, event.target)]

    data, settings = CLASSIFICATION_DATA, {"rounds": 30, "seed": 2, "record_predictions": True, **rules}
    result = ce.compete(data, [ce.KNN(), ce.KNN(3)], feedback=store_event, **settings)
    assert np.array_equal(result.winners, ce.compete(data, [ce.KNN(), ce.KNN(3)], **settings).winners)
    assert [(event.round, event.row_index, event.winner) for event in events] == list(
        zip(range(30), result.users, result.winners)
    )
    assert np.array_equal([event.input for event in events], data.features[result.users])
    table = result.predictions
    assert np.array_equal(np.concatenate([event.predictions for event in events]), list(table["prediction"]))
    assert np.array_equal(np.concatenate([event.qualities for event in events]), table["quality"])


@pytest.mark.parametrize("evaluate_losers", [True, False])
def test_seat_without_output_has_none_and_nan(evaluate_losers):
    events = []
    competition = ce.Competition(
        CLASSIFICATION_DATA,
        [ConstantPredictor(label) for label in range(3)],
        rounds=20,
        choice=ce.Reputation(),
        evaluate_losers=evaluate_losers,
        feedback=lambda event, rng: events.append(event) or [],
    )
    competition.leave(1).run()
    assert len(events) == 20
    for event in events:
        asked_seats = (0, 2) if evaluate_losers else (event.winner,)
        assert event.predictions.tolist() == [seat if seat in asked_seats else None for seat in range(3)]
        assert np.isnan(event.qualities).tolist() == [seat not in asked_seats for seat in range(3)]


def test_generator_depends_on_the_seed_and_is_independent_of_other_streams():
    def run_market(seed):
        draws = []

        def draw_and_send(event, rng):
            draws.append(rng.random())
            return [ce.Feedback(event.winner)]

        competition = ce.Competition(
            CLASSIFICATION_DATA, [ce.MLP()] * 2, rounds=40, seed=seed, feedback=draw_and_send
        )
        competition.run(20).change(delay=0, label_noise=0.2).change(label_noise=0)
        return competition.run().result().winners, draws

    winners, draws = run_market(0)
    assert np.array_equal(winners, ce.compete(CLASSIFICATION_DATA, [ce.MLP()] * 2, rounds=40, seed=0).winners)
    assert run_market(0)[1] == draws
    assert len({*draws, *run_market(1)[1]}) == 80


@pytest.mark.parametrize(
    ("data", "result", "message"),
    [
        (CLASSIFICATION_DATA, None, "must return a list of Feedback"),
        (CLASSIFICATION_DATA, ce.Feedback(0), "must return a list of Feedback"),
        (CLASSIFICATION_DATA, [0], "must be a Feedback"),
        *(
            (CLASSIFICATION_DATA, [ce.Feedback(seat)], "index from 0 to 1")
            for seat in (2, -1, 0.0, True, "a")
        ),
        *((CLASSIFICATION_DATA, [ce.Feedback(0, delay=delay)], "delay must be") for delay in (-1, 0.5)),
        *(
            (CLASSIFICATION_DATA, [ce.Feedback(0, target)], "from 0 to 2")
            for target in (3, -1, 0.5, None, "1")
        ),
        *((REGRESSION_DATA, [ce.Feedback(0, target)], "finite number") for target in (np.nan, 1e40, [1])),
        (REGRESSION_DATA, KeyError("boom"), "boom"),
    ],
)
def test_invalid_result_names_round_and_row_id(data, result, message):
    def fail_late(event, rng):
        if isinstance(result, Exception) and event.round == 3:
            raise result
        return result if event.round == 3 else []

    row_id = ce.compete(data, [ce.KNN()] * 2, rounds=5, seed=0).to_frame()["row_id"][3]
    error = RuntimeError if isinstance(result, Exception) else ValueError
    with pytest.raises(error, match=rf"feedback=fail_late .* at round 3 \(row ID {row_id}\).*{message}"):
        ce.compete(data, [ce.KNN()] * 2, rounds=5, seed=0, feedback=fail_late)


def test_sweep_saves_and_resumes_functions(tmp_path):
    settings = {"agent": ce.KNN(), "n_agents": 2, "rounds": 40, "replicates": 2, "n_jobs": 1, "out": tmp_path}
    table = ce.sweep(CLASSIFICATION_DATA, feedback=["winner", send_to_winner], **settings)
    assert ce.summarize_sweep(tmp_path, baseline={"feedback": "winner"})[
        ["feedback", "mean"]
    ].to_numpy().tolist() == [["send_to_winner", 0]]
    assert ce.sweep(CLASSIFICATION_DATA, feedback=["winner", send_to_winner], **settings).equals(table)


@pytest.mark.parametrize("data", [CLASSIFICATION_DATA, REGRESSION_DATA])
def test_environment_observations_carry_each_seats_own_sample(data):
    settings, agents = {"feedback": share_winning_output}, create_agents(data, 3)
    expected = ce.compete(data, agents, rounds=60, seed=0, **settings)
    env = ce.parallel_env(data, n_agents=3, max_cycles=60, **settings)
    assert np.array_equal(play_unbatched(env, agents, seed=0).winners, expected.winners)
    assert np.array_equal(ce.play(env, agents, seed=0).winners, expected.winners)
    episodes = ce.play(env, agents, seed=0, episodes=3)
    last = ce.compete(data, agents, rounds=60, seed=int(episodes["seed"].iloc[-1]), **settings)
    assert episodes["user_quality"].iloc[-1] == pytest.approx(last.user_quality)


def test_regression_observations_stay_in_their_space():
    env = ce.parallel_env(REGRESSION_DATA, feedback=lambda event, rng: [ce.Feedback(0, 1e6)])
    env.reset(seed=0)
    observation = env.step(dict.fromkeys(env.agents, np.zeros(1, np.float32)))[0]["agent_0"]
    assert observation[-1] == 1e6
    assert observation in env.observation_space("agent_0")


def test_environment_refuses_two_samples_for_one_seat_in_one_step():
    env = ce.parallel_env(
        CLASSIFICATION_DATA, feedback=lambda event, rng: [ce.Feedback(1), ce.Feedback(1, delay=1)]
    )
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    with pytest.raises(ValueError, match="2 samples to agent_1 at the end of round 1"):
        env.step(dict.fromkeys(env.agents, 0))


def test_other_games_and_recommenders_refuse_a_function():
    for create_env in (ce.pricing_env, ce.strategy_env):
        with pytest.raises(ValueError, match="a function works in compete"):
            create_env(CLASSIFICATION_DATA, feedback=send_to_all)
    with pytest.raises(ValueError, match="feedback must be one of"):
        ce.compete(PREFERENCES, [ce.Greedy()], feedback=send_to_all)
