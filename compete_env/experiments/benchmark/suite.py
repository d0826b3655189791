"""The benchmark's task definitions. They are frozen: a modified task requires a new name."""

from dataclasses import replace

import numpy as np

from compete_env.agents import KNN, Thompson
from compete_env.envs import baselines
from compete_env.envs.games import PredictionGame, PricingGame, RecommendationGame, StrategyGame
from compete_env.experiments.benchmark import families
from compete_env.experiments.benchmark.multi_agent_suite import list_multi_agent_tasks
from compete_env.experiments.benchmark.privileged import measure_privileged_policy
from compete_env.experiments.benchmark.relaxations import measure_item_bounds, measure_label_bounds
from compete_env.experiments.benchmark.task import BenchmarkTask, Training
from compete_env.market.choices import Reputation
from compete_env.market.values import OneOf
from compete_env.training.config import PPOConfig

# A score is the episode's return, so no task is discounted. A sample that a seat wins pays off late, which
# needs a high GAE lambda, and a prediction pays off at once. With a low entropy weight, the "exploring"
# policy ignores some items.
_CONFIG = PPOConfig(hidden_size=32, discount=1)
_STRATEGY_TRAINING = Training(6_000_000, replace(_CONFIG, gae_lambda=0.995))
_PRICING_TRAINING = Training(6_000_000, _CONFIG)
_LABEL_TRAINING = Training(
    1_000_000, replace(_CONFIG, num_envs=128, epochs=2, gae_lambda=0.3), recurrent=True
)
_BANDIT_TRAINING = Training(
    8_000_000,
    replace(_CONFIG, hidden_size=64, num_envs=256, epochs=2, entropy_weight=0.2, gae_lambda=0.9),
    recurrent=True,
)
_PRIVILEGED_BOUNDS = {"privileged": measure_privileged_policy}


def five_arms(seed: int) -> np.ndarray:
    """Sample click probabilities for one user type and five items. Most are close to 0 or 1."""
    return np.random.default_rng(seed).beta(0.6, 0.6, (1, 5))


def tasks() -> dict[str, BenchmarkTask]:
    """Return the benchmark's tasks.

    Returns:
        Each `BenchmarkTask` by name.

    Example:
        >>> import compete_env as ce
        >>> ce.benchmark.tasks()["price-war"].gymnasium_id
        'compete_env/BenchmarkPriceWar-v0'
    """
    digits_settings = {"data": "digits", "max_cycles": 200, "reward": "probability"}
    entry_settings = digits_settings | {"alpha": 4}
    pricing_settings = digits_settings | {"alpha": 8, "outside_option": 0}
    entry_rivals = OneOf([baselines.Always(), baselines.Random(0.25), baselines.ExploreThenSelect(0.2, 0.31)])
    bidding_rivals = OneOf([baselines.EntropyBidding(0.3), baselines.PacedBidding(0.3)])
    pricing_rivals = OneOf(
        [*map(baselines.ConstantPrice, (0.3, 0.5, 0.7)), baselines.Matcher(), baselines.Undercutter(0.1, 0.0)]
    )
    price_war_rivals = OneOf(
        [
            baselines.GrimTrigger(0.6, 0.1),
            baselines.Undercutter(0.1, 0.2),
            baselines.TwoPrices(0.0, 0.5, 0.33),
        ]
    )
    # This task pays the win, because its probability would tell a loser whether its label was correct.
    label_settings = {"data": "blobs", "max_cycles": 50, "alpha": 2}
    bandit_settings = {
        "preferences": five_arms,
        "max_cycles": 100,
        "choice": Reputation(10, 0.1),
        "seed_size": 10,
    }
    definitions = (
        BenchmarkTask(
            "entry",
            "When is entering worth its cost, against rivals that always do?",
            StrategyGame.id,
            entry_settings | {"entry_cost": 0.25},
            (baselines.Always(),) * 3,
            families.list_strategy_families,
            _STRATEGY_TRAINING,
            _PRIVILEGED_BOUNDS,
        ),
        BenchmarkTask(
            "costly-entry",
            "The same at a higher cost, against rivals of unknown kinds.",
            StrategyGame.id,
            entry_settings | {"entry_cost": 0.4},
            (entry_rivals,) * 3,
            families.list_strategy_families,
            _STRATEGY_TRAINING,
            _PRIVILEGED_BOUNDS,
        ),
        BenchmarkTask(
            "bidding",
            "On which users should a budget go, when rivals have one too?",
            StrategyGame.id,
            entry_settings | {"entry_cost": 0.1, "budget": 20},
            (bidding_rivals,) * 3,
            families.list_strategy_families,
            _STRATEGY_TRAINING,
            _PRIVILEGED_BOUNDS,
        ),
        BenchmarkTask(
            "pricing",
            "What should a user pay, when their data is worth something?",
            PricingGame.id,
            pricing_settings,
            (pricing_rivals,),
            families.list_pricing_families,
            _PRICING_TRAINING,
            _PRIVILEGED_BOUNDS,
        ),
        BenchmarkTask(
            "price-war",
            "The same against rivals that punish, or that buy data too.",
            PricingGame.id,
            pricing_settings,
            (price_war_rivals,),
            families.list_pricing_families,
            _PRICING_TRAINING,
            _PRIVILEGED_BOUNDS,
        ),
        BenchmarkTask(
            "new-labels",
            "Can a policy learn within an episode, from the users that it wins?",
            PredictionGame.id,
            label_settings | {"permute_labels": True, "show_seeds": True},
            (KNN(),),
            families.list_prediction_families,
            _LABEL_TRAINING,
            {"bounds": measure_label_bounds},
        ),
        BenchmarkTask(
            "exploring",
            "How much should a recommender explore, when misses drive users away?",
            RecommendationGame.id,
            bandit_settings | {"reward": "click"},
            (Thompson(),),
            families.list_recommendation_families,
            _BANDIT_TRAINING,
            {"bounds": measure_item_bounds},
        ),
    )
    return {task.name: task for task in (*definitions, *list_multi_agent_tasks())}


def get_task(task: str | BenchmarkTask) -> BenchmarkTask:
    """Return the frozen definition of `task`, which is a task or its name.

    Raises:
        ValueError: If the name is unknown, or `task` differs from the frozen definition.
    """
    tasks_by_name = tasks()
    name = getattr(task, "name", task)
    if not isinstance(name, str) or name not in tasks_by_name:
        raise ValueError(f"unknown task {name!r}: expected one of {', '.join(tasks_by_name)}")
    # Agents compare by identity, so the definitions are compared as text.
    if not isinstance(task, str) and repr(task) != repr(tasks_by_name[name]):
        raise ValueError(
            f"task {name!r} has been modified, so its baselines do not apply: "
            "evaluate it with ce.play(episodes=...)"
        )
    return tasks_by_name[name]
