"""The settings of a registered `Game` are fixed at creation, and its defaults apply in every caller."""

import os
import pickle
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from markets import CLASSIFICATION_DATA
from sample_games import DataPurchase, register

import compete_env as ce

SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 5}
BUYERS = {"low": ce.baselines.NoveltyBuyer(0.2, 0), "high": ce.baselines.NoveltyBuyer(0.8, 0)}
FORMS = {
    "parallel": partial(pettingzoo.make, "parallel"),
    "aec": partial(pettingzoo.make, "aec"),
    "gymnasium": gymnasium.make,
    "gymnasium vector": partial(gymnasium.make_vec, num_envs=2),
    "vector": partial(ce.vector_env, num_envs=2),
    "stable_baselines3": partial(ce.sb3_env, num_envs=2),
    "torchrl": partial(ce.make_torchrl_env, num_envs=2),
}


class AttributeNames(DataPurchase):
    """Its settings other than `rent` have the names of attributes that the environments assign."""

    def __init__(self, rent=0, agents=0, rewards=0, new_agents=0, layout=0, reset_infos=0):
        super().__init__()


class StepCounter(DataPurchase):
    """It pays the number of steps so far, which it stores in a mutable setting."""

    def __init__(self, counts):
        self.counts = counts

    def step(self, markets, actions):
        self.counts[0] += 1
        return 0 * markets.run_round().profit + self.counts[0]


@pytest.mark.parametrize("form", FORMS)
def test_assigning_game_setting_raises_with_remedy(form):
    if form in ("stable_baselines3", "torchrl"):
        pytest.importorskip(form)
    original = FORMS[form](register(AttributeNames), **SETTINGS)
    for env in (original, pickle.loads(pickle.dumps(original))):
        env.reset()
        with pytest.raises(AttributeError, match=r"assign rent=1 .* new environment with rent="):
            env.rent = 1
        assert not hasattr(env, "rent")
    other_env = FORMS[form]("compete_env/Pricing-v0", **SETTINGS)
    other_env.rent = 1
    assert other_env.rent == 1


def test_set_wrapper_attr_rejects_game_setting():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(register(AttributeNames), **SETTINGS))
    with pytest.raises(AttributeError, match="rent"):
        env.set_wrapper_attr("rent", 1)


def test_aec_form_plays_same_episodes_as_parallel_form():
    aec_frame, parallel_frame = (
        ce.play(FORMS[form](register(AttributeNames), **SETTINGS), [*BUYERS.values()], seed=0, episodes=2)
        for form in ("aec", "parallel")
    )
    assert aec_frame.equals(parallel_frame)


def test_each_instance_has_own_copy_of_mutable_setting(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    counts = [0]
    envs = ce.vector_env(register(StepCounter), 4, n_threads=2, counts=counts, **SETTINGS)
    counts[0] = 10
    envs.reset(seed=0)
    assert (envs.step(np.zeros((4, 2, 2)))[1] == 1).all()
    assert counts == [10]


def test_tournament_uses_default_max_cycles_of_game():
    members = {"default_settings": {"max_cycles": 3, "counts": [0]}}
    env_id = register(type("ShortCounter", (StepCounter,), members))
    standings = ce.tournament(CLASSIFICATION_DATA, BUYERS, env=env_id, replicates=1, n_jobs=1)
    assert (standings.games["reward"] == 1 + 2 + 3).all()


def test_payoffs_distinguish_seats_under_per_agent_game_setting():
    table = ce.payoffs(
        "compete_env/DataPurchase-v0", BUYERS, episodes=2, fee=ce.PerAgent([0, 1]), **SETTINGS
    ).table
    assert len(table.groupby(["lineup", "seat"])) == 8


def test_data_purchase_charges_each_seat_its_fee():
    envs = ce.vector_env("compete_env/DataPurchase-v0", 3, fee=ce.PerAgent([2, 3]), outside_option=99)
    envs.reset(seed=0)
    assert envs.step(np.ones((3, 2, 2)))[1].tolist() == [[-2, -3]] * 3
    with pytest.raises(ValueError, match="fee is a PerAgent of 1 values, but there are 2 agents"):
        ce.vector_env("compete_env/DataPurchase-v0", 3, fee=ce.PerAgent([2]))
