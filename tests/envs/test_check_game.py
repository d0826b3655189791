"""`check_game` accepts correct games, and names the fault of an incorrect one."""

import os
import random
import time

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from markets import CLASSIFICATION_DATA, PREFERENCES
from sample_games import Closures, DataPurchase, TwoPhases, create_scripted_env, register, run_steps

import compete_env as ce

SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 9}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Prediction", {"show_seeds": True}),
        ("Prediction", {"quality": "brier"}),
        ("Recommendation", {"data": PREFERENCES, "seed_size": 2}),
        ("Strategy", {"budget": 2}),
        ("Pricing", {"prices": None}),
        ("DataPurchase", {"delay": 2}),
    ],
)
def test_built_in_game_passes(name, settings):
    assert ce.check_game(f"compete_env/{name}-v0", **SETTINGS | settings) is None


@pytest.mark.parametrize("game_class", [DataPurchase, Closures, TwoPhases])
def test_correct_game_passes(game_class):
    assert ce.check_game(register(game_class), **SETTINGS) is None


def test_symmetric_game_with_similar_member_names_passes():
    members = {"is_symmetric": True, "state": None, "action_masks": Closures.get_action_masks}
    assert ce.check_game(register(type("Similar", (Closures,), members)), n_agents=4, **SETTINGS) is None


def return_rewards(function):
    return {"step": lambda self, markets, actions: function(self, markets.run_round().profit)}


def return_observations(function):
    return {"observe": lambda self, markets: function(markets)}


def count_steps(self, rewards):
    self.step_count = getattr(self, "step_count", 0) + 1
    return rewards + self.step_count


def reset_counter(self, markets):
    self.read_count = 0


def count_state_reads(self, markets):
    self.read_count += 1
    return markets.recent_share


def accumulate_in_class(self, rewards):
    self.totals["rewards"] += rewards
    return self.totals["rewards"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            return_observations(lambda markets: markets.novelty),
            r"observe returned observations of shape \(5, 2\)",
        ),
        (return_observations(lambda markets: np.zeros((3, *markets.shape))), r"expected \(5, 2, 3\)"),
        (return_observations(lambda markets: np.full((*markets.shape, 3), "0")), "of dtype <U1"),
        (return_observations(lambda markets: [[0], [0, 0]]), "rows have different lengths"),
        (
            return_observations(lambda markets: np.full((*markets.shape, 3), markets.round / 8)),
            r"observe returned 1.125 for agent_0 at round 9 of market 0, .* bounds \[0, 1\]",
        ),
        (return_observations(lambda markets: np.full((*markets.shape, 3), np.nan)), "observe returned nan"),
        (return_observations(lambda markets: markets.run_round()), "observe called run_round"),
        (return_rewards(lambda self, rewards: None), "step returned rewards as None"),
        (return_rewards(lambda self, rewards: rewards.sum(1)), r"step returned rewards of shape \(5,\)"),
        (return_rewards(lambda self, rewards: rewards - np.inf), "step returned the reward -inf"),
        (return_rewards(lambda self, rewards: rewards + np.random.rand()), "generator of np.random"),  # noqa: NPY002
        (return_rewards(lambda self, rewards: rewards * (random.random() < 2)), "generator of random"),
        (return_rewards(lambda self, rewards: rewards + np.random.default_rng().random()), "unseeded"),
        (return_rewards(lambda self, rewards: rewards + time.time()), "step returned .* the time"),
        (return_rewards(lambda self, rewards: rewards - rewards.mean(0)), "markets share state"),
        (return_rewards(count_steps), "keeps state or a generator between episodes"),
        (
            return_rewards(accumulate_in_class)
            | {
                "totals": {},
                "reset": lambda self, markets: self.totals.update(rewards=np.zeros(markets.shape)),
            },
            "instances share state",
        ),
        ({"step": lambda self, markets, actions: np.zeros(markets.shape)}, "ran no round in 1,000"),
        ({"get_action_masks": lambda self, markets: np.ones((*markets.shape, 13))}, "masks of dtype float64"),
        ({"get_action_masks": lambda self, markets: np.ones((*markets.shape, 11), bool)}, r"\(5, 2, 13\)"),
        (
            {"get_action_masks": lambda self, markets: np.tile(np.arange(13) < 11, (*markets.shape, 1))},
            "leave agent_0 no action",
        ),
        ({"get_state": lambda self, markets: np.zeros(4)}, r"get_state returned a state of shape \(4,\)"),
        (
            {"get_state": lambda self, markets: markets.sample_count, "state_space": Box(0, 1, (2,))},
            "get_state returned 3.0 at round 0",
        ),
        (
            {"reset": reset_counter, "get_state": count_state_reads}
            | return_rewards(lambda self, rewards: rewards + self.read_count),
            "without reading the state. get_state changes the game",
        ),
        ({"step": lambda self, markets, actions: markets.run_round()}, "returned the outcome of run_round"),
        ({"terminates": lambda self: False}, "terminates must be True or False"),
        ({"is_symmetric": "no"}, "is_symmetric must be True or False"),
        (
            {"is_symmetric": True} | return_rewards(lambda self, rewards: rewards * [1, 2]),
            "is_symmetric=True, but .* for agent_0 and .* for agent_1",
        ),
        ({"action_masks": lambda self, markets: None}, "rename it to get_action_masks"),
        ({"get_action_mask": lambda self, markets: None}, "rename it to get_action_masks"),
        ({"symmetric": True}, "rename it to is_symmetric"),
        (
            {"create_default_rival": lambda self: ce.KNN()},
            "create_default_rival cannot play: .* not a policy",
        ),
        (
            {"create_default_rival": lambda self: ce.Policy(lambda observation: [11, 0])},
            "create_default_rival cannot play",
        ),
        ({"default_settings": {"split": "test"}}, "must not have 'split'"),
        ({"action_space": Discrete(3, start=1)}, "action_space must be"),
        ({"observation_space": Dict()}, "observation_space must be"),
        ({"observation_fields": {"novelty": 1}}, "sizes that sum to 3"),
    ],
)
def test_incorrect_game_is_reported(members, message):
    with pytest.raises(ce.GameError, match=message):
        ce.check_game(register(type("Incorrect", (DataPurchase,), members)), **SETTINGS)


def test_threads_with_different_round_counts_are_refused(monkeypatch):
    def step(markets):
        for _ in range(markets.shape[0]):
            markets.run_round()

    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    with pytest.raises(ce.GameError, match="same number of rounds in every market"):
        run_steps(create_scripted_env(step, n_threads=3, **SETTINGS), 1)
