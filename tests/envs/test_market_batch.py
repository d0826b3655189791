"""What a `Game` can read from and do to its markets."""

import numpy as np
import pytest
from markets import CLASSIFICATION_DATA, REGRESSION_DATA, ConstantPredictor
from sample_games import create_scripted_env, run_steps

import compete_env as ce

SETTINGS = {"data": CLASSIFICATION_DATA, "n_agents": 3, "max_cycles": 30}
FIELDS = "confidence", "entropy", "novelty", "sample_count", "recent_share"


def get_learned_samples(envs):
    """Return the (row ID, label) pairs that each `ConstantPredictor` of market 0 learned in the rounds."""
    learners = envs.game.export_learners()[0]
    return [[(X[0, 0], y[0]) for X, y in learner.learn_calls[1:]] for learner in learners]


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"delay": 3},
        {"delay": 2, "label_noise": 0.5, "feedback_rate": 0.7},
        {"alliances": ((0, 2),), "outside_option": 0.5},
        {"feedback": "all", "delay": 1},
    ],
)
def test_delivery_to_all_seats_equals_broadcast_feedback(rules):
    def step(markets):
        markets.run_round()
        markets.deliver_sample([True, False, False])
        markets.novelty  # noqa: B018  The learners are trained between the deliveries.
        markets.deliver_sample(True)
        assert not markets.deliver_sample(True).any()
        return markets.sample_count

    def step_without_delivery(markets):
        markets.run_round()
        return markets.sample_count

    settings = SETTINGS | rules | {"learner": ConstantPredictor()}
    envs = create_scripted_env(step, **settings)
    reference = create_scripted_env(step_without_delivery, **settings | {"feedback": "all"})
    np.testing.assert_array_equal(run_steps(envs, 25), run_steps(reference, 25))
    assert get_learned_samples(envs) == get_learned_samples(reference)
    assert len(get_learned_samples(envs)[1]) > 10


@pytest.mark.parametrize(("data", "learner"), [(CLASSIFICATION_DATA, ce.KNN(3)), (REGRESSION_DATA, ce.OLS())])
def test_compiled_learners_hold_row_of_several_deliveries(data, learner):
    def step(markets):
        quality = markets.run_round().quality
        for seat in range(3):
            markets.deliver_sample(np.arange(3) == seat)
            novelty = markets.novelty
        return quality + novelty

    settings = {"data": data, "learner": learner, "n_agents": 3, "max_cycles": 150}
    reference = create_scripted_env(
        lambda markets: markets.run_round().quality + markets.novelty, feedback="all", **settings
    )
    np.testing.assert_array_equal(
        run_steps(create_scripted_env(step, **settings), 150), run_steps(reference, 150)
    )


def test_delivery_returns_only_new_recipients():
    def step(markets):
        assert markets.round or not markets.deliver_sample(True).any()
        won = markets.run_round().won
        np.testing.assert_array_equal(markets.deliver_sample(True), ~won)

    run_steps(create_scripted_env(step, **SETTINGS), 5)


def test_round_without_active_seat_leaves_user_unserved():
    def step(markets):
        outcome = markets.run_round(prices=0.5, active=False)
        assert not outcome.won.any()
        assert markets.deliver_sample([False, True, False]).sum() == 4
        return outcome.profit

    envs = create_scripted_env(step, **SETTINGS)
    assert not run_steps(envs, 5).any()
    assert not envs.statistics()["served"].any()


@pytest.mark.parametrize(
    ("prices", "rules", "expected"),
    [(None, {}, 1), (0.5, {"cost": 0.125}, 0.375), (None, {"price": 0.25}, 0.25)],
)
def test_winner_profit_follows_prices_and_rules(prices, rules, expected):
    envs = create_scripted_env(lambda markets: markets.run_round(prices).profit, **SETTINGS, **rules)
    assert (run_steps(envs, 5).sum(-1) == expected).all()


def test_prices_and_active_apply_to_one_round():
    def step(markets):
        markets.run_round(prices=[0, 100, 100], active=[True, False, False])
        return markets.run_round().profit

    rewards = run_steps(create_scripted_env(step, **SETTINGS), 15)
    assert (rewards.sum(-1) == 1).all()
    assert rewards.sum((0, 1)).all()


def test_rounds_after_end_of_episode_have_no_user():
    def step(markets):
        return sum(markets.run_round().profit + 0.5 * markets.deliver_sample(True) for _ in range(7))

    rewards = run_steps(create_scripted_env(step, **SETTINGS), 6)
    assert rewards[:, 0].sum(-1).tolist() == [14, 14, 14, 14, 4, 14]


def test_writing_to_returned_arrays_has_no_effect():
    def create_step(should_write):
        def step(markets):
            arrays = [*markets.run_round(), markets.deliver_sample([True, False, False])]
            for array in [*arrays, *(getattr(markets, name) for name in FIELDS)] * should_write:
                array[:] = 1
            markets.deliver_sample([False, True, False])
            return sum(getattr(markets, name) for name in FIELDS)

        return step

    np.testing.assert_array_equal(
        *(run_steps(create_scripted_env(create_step(flag), **SETTINGS), 10) for flag in (0, 1))
    )


def test_unread_fields_are_not_computed():
    class WithoutProbabilities(ConstantPredictor):
        def predict_proba(self, X):
            raise AssertionError("no field requires probabilities")

    envs = create_scripted_env(
        lambda markets: markets.run_round().profit, learner=WithoutProbabilities(), **SETTINGS
    )
    assert run_steps(envs, 5).sum() == 20


@pytest.mark.parametrize("learner", [ce.KNN(), ce.Logistic()])
def test_field_has_same_value_if_first_read_in_mid_episode(learner):
    def run_reading_from(first_round):
        def step(markets):
            markets.run_round()
            markets.deliver_sample(markets.draw_uniform() < 0.3)
            return markets.confidence + markets.novelty if markets.round >= first_round else None

        return run_steps(create_scripted_env(step, learner=learner, **SETTINGS), 20)

    np.testing.assert_array_equal(run_reading_from(12)[11:], run_reading_from(0)[11:])


def test_draws_differ_by_market_seat_call_and_step():
    draws = []
    run_steps(
        create_scripted_env(
            lambda markets: draws.extend(markets.draw_uniform() for _ in range(2)), **SETTINGS
        ),
        50,
    )
    assert len(np.unique(draws)) == 100 * 4 * 3
    assert np.mean(draws) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("step", "rules", "message"),
    [
        (lambda markets: markets.run_round(np.zeros(4)), {}, r"prices of shape \(4,\)"),
        (lambda markets: markets.run_round([0, np.nan, 0]), {}, "the price nan for agent_1 at round 0"),
        (lambda markets: markets.run_round(active=[1, 0, 1]), {}, "active of dtype int64"),
        (lambda markets: markets.deliver_sample([0, 2]), {}, "mask of dtype int64"),
        (lambda markets: markets.run_round(0.5), {"price": 0.2}, "prices .* override the setting price=0.2"),
        (lambda markets: markets.run_round(), {"cost": 0.2}, "no prices .* cost=0.2"),
    ],
)
def test_invalid_argument_names_game_method_and_aborts_episode(step, rules, message):
    envs = create_scripted_env(step, **SETTINGS, **rules)
    with pytest.raises(ce.GameError, match=f"Scripted.step passed {message}"):
        run_steps(envs, 1)
    with pytest.raises(RuntimeError, match="aborted"):
        run_steps(envs, 1)
