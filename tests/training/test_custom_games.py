import numpy as np
import pytest
from gymnasium import spaces
from markets import CLASSIFICATION_DATA

import compete_env as ce

pytest.importorskip("torch")

SETTINGS = {"data": CLASSIFICATION_DATA, "max_cycles": 10}


class CueGame(ce.Game):
    """Each seat observes a cue of 0 or 1 on a small scale, and a subclass rewards its response."""

    observation_space = spaces.Box(0, 1e-3, (1,))

    def observe(self, markets):
        self.cues = (markets.draw_uniform() < 0.5).astype(int)
        return 1e-3 * self.cues[..., None]

    def step(self, markets, actions):
        markets.run_round()
        return self.compute_rewards(actions)


class MaskedChoices(CueGame):
    """The first component pays its value, but 3 is masked under cue 1. The second must equal the cue."""

    action_space = spaces.MultiDiscrete([4, 2])

    def get_action_masks(self, markets):
        masks = np.ones((*self.cues.shape, 6), bool)
        masks[..., 3] = self.cues == 0
        return masks

    def compute_rewards(self, actions):
        return 1000 * (actions[..., 0] + (actions[..., 1] == self.cues))


class Targets(CueGame):
    action_space = spaces.Box(np.float32([100, -1]), np.float32([200, 1]))

    def compute_rewards(self, actions):
        return -np.abs(actions[..., 0] - 120 - 50 * self.cues) / 50 - np.abs(actions[..., 1] - 0.5)


class DelayedRecall(CueGame):
    """The action must equal the previous step's cue."""

    action_space = spaces.Discrete(2)

    def reset(self, markets):
        self.previous_cues = 0

    def compute_rewards(self, actions):
        rewards = actions == self.previous_cues
        self.previous_cues = self.cues
        return rewards.astype(float)


def train_and_reload(game_class, tmp_path, **options):
    env_id = ce.register_game(f"test/{game_class.__name__}-v0", game_class)
    ce.save_policy(ce.train_policy(env_id, steps=40_000, seed=0, **SETTINGS | options), tmp_path / "policy")
    return env_id, ce.load_policy(tmp_path / "policy")


def test_policy_learns_best_available_multi_discrete_action(tmp_path):
    _, policy = train_and_reload(MaskedChoices, tmp_path)
    masks = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1]], bool)
    assert policy.act([[0], [1e-3]], action_masks=masks).tolist() == [[3, 0], [2, 1]]


def test_policy_learns_box_action(tmp_path):
    _, policy = train_and_reload(Targets, tmp_path)
    errors = policy.act([[0], [1e-3]]) - [[120, 0.5], [170, 0.5]]
    assert (np.abs(errors) < [5, 0.1]).all()


@pytest.mark.parametrize(("recurrent", "expected_return"), [(False, 5.5), (True, 10)])
def test_only_recurrent_policy_recalls_previous_observation(recurrent, expected_return, tmp_path):
    env_id, policy = train_and_reload(DelayedRecall, tmp_path, recurrent=recurrent)
    means = ce.payoffs(env_id, [policy, policy], episodes=100, **SETTINGS).means
    assert means.iloc[0, 0] == pytest.approx(expected_return, abs=0.7)
