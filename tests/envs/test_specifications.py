"""Each environment's docstring is its specification, so it must match the environment."""

import inspect
import re

import pettingzoo
import pytest

import compete_env as ce
from compete_env.envs.games import GAMES

SPECIFICATIONS = {
    "compete_env/Prediction-v0": ce.parallel_env,
    "compete_env/Recommendation-v0": ce.recommendation_env,
    "compete_env/Strategy-v0": ce.strategy_env,
    "compete_env/Pricing-v0": ce.pricing_env,
    "compete_env/DataPurchase-v0": ce.DataPurchaseGame,
}


def parse_sections(env_id):
    """Return the text of each section of the specification of `env_id`, by its title."""
    _, *parts = re.split(r"^(\w+):$", inspect.getdoc(SPECIFICATIONS[env_id]), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2]))


def test_every_built_in_environment_has_specification():
    assert SPECIFICATIONS.keys() == {env_id for env_id in GAMES if env_id.startswith("compete_env/")}


@pytest.mark.parametrize("env_id", SPECIFICATIONS)
def test_specification_lists_observation_fields_in_order(env_id):
    fields = re.findall(r"^ +- `(\w+)`", parse_sections(env_id)["Observations"], re.MULTILINE)
    assert fields == list(pettingzoo.make("parallel", env_id).layout.slices)


@pytest.mark.parametrize("env_id", SPECIFICATIONS)
def test_specification_states_actions_rewards_end_and_version(env_id):
    sections = parse_sections(env_id)
    assert {"Actions", "Rewards", "Args"} <= sections.keys()
    terminates = pettingzoo.make("parallel", env_id).game.terminates
    assert ("terminates" if terminates else "is truncated") in sections["End"]
    assert f"- {env_id.rpartition('-')[2]}:" in sections["Versions"]
