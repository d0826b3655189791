"""`payoffs` on a `Game`, whose settings and claim of symmetry come from the user."""

import inspect

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from markets import CLASSIFICATION_DATA
from sample_games import register

import compete_env as ce

SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 1, "episodes": 40}
UNEQUAL_FEES = ce.PerAgent([0, 2])


class Constant:
    def __init__(self, action):
        self.action = action

    def act(self, observations):
        return np.full(len(observations), self.action)


POLICIES = {"stay": Constant(0), "enter": Constant(1)}


class Entry(ce.Game):
    """Entering pays 1 minus the seat's fee."""

    action_space = Discrete(2)
    observation_space = Box(0, 1, (1,))
    is_symmetric = True

    def __init__(self, fee=UNEQUAL_FEES):
        self.fees = np.array(getattr(fee, "values", fee))

    def observe(self, markets):
        return np.zeros((*markets.shape, 1))

    def step(self, markets, actions):
        markets.run_round()
        return actions * (1.0 - self.fees)


class LoneEntry(Entry):
    """Only a lone entrant pays its fee, so the seats are alike in each lineup of one policy."""

    def step(self, markets, actions):
        return super().step(markets, actions) * (actions.sum(1, keepdims=True) == 1)


def test_per_agent_default_makes_game_asymmetric():
    table = ce.payoffs(register(Entry), POLICIES, **SETTINGS)
    assert table.equilibrium().seat_values == [1, 0]
    assert "means over the seats" in str(table)
    with pytest.raises(ValueError, match="fee"):
        ce.payoffs(register(Entry), POLICIES, n_agents=3, **SETTINGS)


@pytest.mark.parametrize("game_class", [Entry, LoneEntry])
def test_false_claim_of_symmetry_is_rejected(game_class):
    with pytest.raises(ce.GameError, match="enter is 1 in one seat and -1 in another"):
        ce.payoffs(register(game_class), POLICIES, fee=[0, 2], **SETTINGS)


def test_title_has_settings_of_game():
    assert "fee=0.25" in ce.payoffs(register(Entry), POLICIES, fee=0.25, **SETTINGS).title


def test_add_policy_rejects_table_whose_policy_has_changed():
    policy = Constant(0)
    table = ce.payoffs(register(Entry), {"enter": Constant(1), "before": policy}, fee=0, **SETTINGS)
    policy.action = 1
    with pytest.raises(ValueError, match="'before' no longer has the returns"):
        table.add_policy("after", policy)
    assert table.names == ["enter", "before"]


def test_parameter_that_caller_would_consume_is_rejected():
    functions = (ce.payoffs, ce.train_policy, ce.estimate_exploitability, ce.vector_env, ce.make_torchrl_env)
    names = {name for function in functions for name in inspect.signature(function).parameters}
    for name in names - {"settings"}:
        signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=1)])
        with pytest.raises(ce.GameError, match=f"parameter '{name}'"):
            register(type("Colliding", (Entry,), {"__signature__": signature}))
