"""Choosing the controlled seats, and what each form reports about a seat: members, masks and generators."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from markets import CLASSIFICATION_DATA

import compete_env as ce
from compete_env.envs.baselines import Always, ConstantPrice, Never

PREDICTION, STRATEGY, PRICING = (f"compete_env/{name}-v0" for name in ("Prediction", "Strategy", "Pricing"))
SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 12}


class NoisyPredictor:
    def reset(self, task, rng):
        self.rng = rng

    def learn(self, X, y):
        pass

    def predict(self, X):
        return self.rng.integers(3, size=len(X))


@pytest.mark.parametrize("rival_seat", range(3))
def test_vector_with_rival_in_any_seat_matches_vector_without_rivals(rival_seat):
    rival = ce.baselines.Undercutter()
    seats = [seat for seat in range(3) if seat != rival_seat]
    rivals = [None if seat in seats else rival for seat in range(3)]
    envs = ce.vector_env(PRICING, 5, rivals=rivals, n_threads=2, **SETTINGS)
    reference = ce.vector_env(PRICING, 5, n_agents=3, **SETTINGS)
    assert envs.player_seats == tuple(seats)
    observations, expected_observations = envs.reset(seed=0)[0], reference.reset(seed=0)[0]
    for actions in np.random.default_rng(0).integers(11, size=(20, 5, 3)):
        np.testing.assert_array_equal(observations, expected_observations[:, seats])
        actions[:, rival_seat] = rival.act(expected_observations[:, rival_seat])
        observations, rewards, *_ = envs.step(actions[:, seats])
        expected_observations, expected_rewards, *_ = reference.step(actions)
        np.testing.assert_array_equal(rewards, expected_rewards[:, seats])


def test_gymnasium_env_has_seed_set_and_errors_of_its_seat():
    env = gymnasium.make(PREDICTION, rivals=[ce.KNN(), None], **SETTINGS)
    expected_infos = ce.parallel_env(n_agents=2, **SETTINGS).reset(seed=3)[1]
    np.testing.assert_equal(env.reset(seed=3)[1], expected_infos["agent_1"])
    with pytest.raises(ValueError, match="agent_1 gave 7"):
        env.step(7)


def test_rivals_with_wrong_seat_count_are_refused():
    with pytest.raises(ValueError, match="marks several with None"):
        gymnasium.make(STRATEGY, rivals=[None, None, Always()], **SETTINGS)
    with pytest.raises(ValueError, match="expected n_agents=2"):
        ce.vector_env(STRATEGY, 2, rivals=[Always(), None], n_agents=3, **SETTINGS)


def test_infos_identify_drawn_rival():
    rival = ce.OneOf([ConstantPrice(0.2), ConstantPrice(0.9)])
    envs = ce.vector_env(PRICING, 32, rivals=[rival, None], data=CLASSIFICATION_DATA, max_cycles=1)
    members = envs.reset(seed=0)[1]["rival_member"]
    assert set(members[:, 0]) == {0, 1}
    assert (members[:, 1] == -1).all()
    for _ in range(2):
        infos = envs.step(np.zeros((32, 1)))[4]
        np.testing.assert_allclose(infos["final_obs"][:, 0, -1], np.array([0.2, 0.9])[members[:, 0]], 1e-6)
        np.testing.assert_array_equal(infos["final_info"]["rival_member"], members)
        members = infos["rival_member"]


def test_last_infos_of_adapters_identify_rival_of_finished_episode():
    pytest.importorskip("stable_baselines3")
    envs = ce.sb3_env(PRICING, 8, data=CLASSIFICATION_DATA, max_cycles=1)
    envs.seed(0)
    envs.reset()
    members = [info["rival_member"] for info in envs.reset_infos]
    np.testing.assert_equal([info["rival_member"] for info in envs.step(np.zeros(8))[3]], members)
    env = gymnasium.make(PRICING, data=CLASSIFICATION_DATA, max_cycles=1)
    np.testing.assert_equal(env.reset(seed=0)[1]["rival_member"], members[0])
    np.testing.assert_equal(env.step(0)[4]["rival_member"], members[0])


def test_infos_identify_drawn_learner():
    env = ce.strategy_env(learner=ce.OneOf([ce.KNN(1), ce.KNN(2)]), n_agents=8, **SETTINGS)
    members = [info["learner_member"] for info in env.reset(seed=0)[1].values()]
    learners = ce.play(env, [Never()] * 8, seed=0).agents
    assert [learner.n_neighbors - 1 for learner in learners] == members
    assert set(members) == {0, 1}


@pytest.mark.parametrize("api", ["parallel", "aec"])
def test_pettingzoo_action_masks_exclude_unfunded_bid(api):
    env = pettingzoo.make(api, STRATEGY, n_agents=2, budget=ce.PerAgent([1, 0]), **SETTINGS)
    env.reset(seed=0)
    np.testing.assert_equal(env.action_masks(), {"agent_0": [1, 1, 1], "agent_1": [1, 1, 0]})


def test_gymnasium_action_masks_belong_to_controlled_seat():
    env = gymnasium.make(STRATEGY, rivals=[Always(), None], budget=ce.PerAgent([1, 0]), **SETTINGS)
    env.reset(seed=0)
    assert env.action_masks().tolist() == [True, True, False]


def test_loop_with_seat_generators_has_winners_of_compete():
    env = ce.parallel_env(CLASSIFICATION_DATA, n_agents=3, max_cycles=40)
    env.reset(seed=5)
    learners = {agent: NoisyPredictor() for agent in env.agents}
    for agent, learner in learners.items():
        learner.reset(env.task, env.create_rng(agent))
    winners = []
    while env.agents:
        rewards = env.step({agent: learner.predict([0])[0] for agent, learner in learners.items()})[1]
        winners.append(np.argmax(list(rewards.values())))
    assert (
        winners == ce.compete(CLASSIFICATION_DATA, [NoisyPredictor()] * 3, rounds=40, seed=5).winners.tolist()
    )


def test_random_frame_skip_is_determined_by_seed():
    supersuit = pytest.importorskip("supersuit")
    env = supersuit.frame_skip_v0(ce.strategy_env(CLASSIFICATION_DATA, max_cycles=40), (1, 4))

    def record_rounds(seed):
        env.reset(seed=seed)
        rounds = []
        while env.agents:
            env.step(dict.fromkeys(env.agents, 1))
            rounds.append(env.unwrapped.statistics()["rounds"])
        return rounds

    assert record_rounds(0) == record_rounds(0) != record_rounds(1)
