"""The definitions of the tasks in which every seat learns. They are frozen, like those of `suite`."""

from dataclasses import replace
from typing import Any

from compete_env.envs.games import PricingGame
from compete_env.experiments.benchmark import multi_agent_parts, reputation_rules
from compete_env.experiments.benchmark.multi_agent_task import MultiAgentTask
from compete_env.experiments.benchmark.populations import PricingPopulation, PurchasePopulation
from compete_env.experiments.benchmark.task import Training
from compete_env.market.choices import Reputation
from compete_env.market.values import PerAgent
from compete_env.training.config import PPOConfig

# A reputation lasts for a few rounds, so the GAE lambda is low. A purchased sample pays off later.
_CONFIG = PPOConfig(num_envs=256, hidden_size=32, discount=1)
_PRICING_TRAINING = Training(
    6_000_000, replace(_CONFIG, epochs=2, learning_rate=0.016, gae_lambda=0.8), recurrent=True
)
_PURCHASE_TRAINING = Training(
    16_000_000, replace(_CONFIG, epochs=1, entropy_weight=0.1, gae_lambda=0.9), recurrent=True
)


def list_multi_agent_tasks() -> list[MultiAgentTask]:
    """Return the multi-agent tasks.

    No seat observes a reputation, so a policy must infer them from its wins. With a longer window, or if
    users see the current prediction, a linear rule on one observation is as good as PPO.
    """
    settings = {
        "data": "digits",
        "max_cycles": 100,
        "reward": "probability",
        "choice": Reputation(2),
        "alpha": 16,
        "outside_option": 0,
    }
    grid = {"price": (0.4, 0.5, 0.6, 0.7), "share_gain": (0, 0.3, 0.6), "free_novelty": (0.35, 0.4, 1)}
    pricing_grid = grid | {"follows": (0, 1)}
    costs = (0.0, 0.1, 0.2)
    common_fields: dict[str, Any] = {
        "bounds": {
            "privileged": multi_agent_parts.measure_privileged_policies,
            "monopoly": multi_agent_parts.measure_monopoly_bound,
        },
        "extra_stages": multi_agent_parts.list_extra_stages(),
    }
    return [
        MultiAgentTask(
            name="data-purchase",
            question="When should a firm buy data, and when should it earn data by serving users?",
            id="compete_env/DataPurchase-v0",
            settings=settings | {"n_agents": 2, "cost": 0.1, "fee": 0.04},
            training_population=(PurchasePopulation(grid | {"purchase_novelty": (0.3, 1)}),) * 2,
            list_families=reputation_rules.list_purchase_families,
            training=_PURCHASE_TRAINING,
            **common_fields,
        ),
        MultiAgentTask(
            name="entrant",
            question="How should an entrant, and an incumbent with more data, price against each other?",
            id=PricingGame.id,
            settings=settings | {"n_agents": 2, "cost": 0.1, "seed_size": PerAgent([5, 30])},
            training_population=(PricingPopulation(pricing_grid, cost=0.1),) * 2,
            list_families=reputation_rules.list_reputation_pricing_families,
            training=_PRICING_TRAINING,
            **common_fields,
        ),
        MultiAgentTask(
            name="three-firms",
            question="How should three firms with different costs price?",
            id=PricingGame.id,
            settings=settings | {"n_agents": 3, "cost": PerAgent(costs), "seed_size": 10},
            training_population=tuple(PricingPopulation(pricing_grid, cost=cost) for cost in costs),
            list_families=reputation_rules.list_reputation_pricing_families,
            training=_PRICING_TRAINING,
            **common_fields,
        ),
    ]
