"""A change of rules keeps the market's statistics, so that its time does not grow with the past rounds."""

import numpy as np
import pytest
from markets import CLASSIFICATION_DATA, PREFERENCES

import compete_env as ce
from compete_env._core.history import History
from compete_env.market.prediction import market as prediction_market
from compete_env.market.recommendation import market as recommender_market


@pytest.mark.parametrize(
    ("data", "name", "values"),
    [
        (CLASSIFICATION_DATA, "switching_cost", [0.5, 0, 0.9]),
        (CLASSIFICATION_DATA, "choice", [ce.Reputation(5), ce.Reputation(5, 0.3)]),
        (PREFERENCES, "feedback", ["all", "iid"]),
        (PREFERENCES, "choice", [ce.EpsilonGreedy(3), ce.EpsilonGreedy(0.1)]),
        (PREFERENCES, "choice", [ce.UCB(), ce.UCB(0.1)]),
        (PREFERENCES, "choice", [ce.Reputation(5), ce.Reputation(5, 0.3)]),
    ],
)
def test_change_without_replay_equals_change_with_replay(data, name, values, monkeypatch):
    is_recommender = data is PREFERENCES
    module = recommender_market if is_recommender else prediction_market

    def run_competition():
        agent, rules = (ce.Thompson(), {}) if is_recommender else (ce.KNN(), {"replace": True})
        competition = ce.Competition(data, [agent] * 3, rounds=600, seed=0, **rules, **{name: values[0]})
        for index in range(1, 12):
            competition.run(50).change(**{name: values[index % len(values)]})
        return competition.run().result().winners

    with monkeypatch.context() as patch:
        patch.setattr(module, "has_same_statistics", lambda choice, other: False)
        expected = run_competition()
    monkeypatch.delattr(module, "replay_history")
    np.testing.assert_array_equal(run_competition(), expected)


def test_histories_with_a_common_prefix_are_independent():
    empty = History()
    prefix = empty.with_item("a")
    first, second = prefix.with_item("b"), prefix.with_item("c")
    assert [list(history) for history in (empty, prefix, first, second)] == [
        [],
        ["a"],
        ["a", "b"],
        ["a", "c"],
    ]
