"""A simulator for markets of competing learners."""

from compete_env import cover
from compete_env._version import __version__ as __version__
from compete_env.agents import (
    KNN,
    MLP,
    OLS,
    AgentError,
    Greedy,
    Logistic,
    MatrixFactorization,
    Predictor,
    Recommender,
    Thompson,
)
from compete_env.agents.adapters.river import RiverAgent
from compete_env.agents.adapters.sklearn import SklearnAgent
from compete_env.agents.adapters.torch import TorchAgent
from compete_env.agents.checks import AgentCheckError, check_agent
from compete_env.agents.cover import CoverAgent
from compete_env.agents.factory import Trained
from compete_env.agents.transformed.agent import TransformedAgent
from compete_env.data import Dataset, DataWarning, Phases, Preferences, Task, load
from compete_env.data.sequences import label_sequence
from compete_env.envs import baselines
from compete_env.envs.check import check_game
from compete_env.envs.game import Game, GameError
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.envs.games.data_purchase import DataPurchaseGame
from compete_env.envs.pettingzoo import env, parallel_env, pricing_env, recommendation_env, strategy_env
from compete_env.envs.players.play import play
from compete_env.envs.players.policy import Policy
from compete_env.envs.registry import make_torchrl_env, register_environments, register_game, sb3_env
from compete_env.envs.vector import vector_env
from compete_env.experiments import benchmark, theorems
from compete_env.experiments.analysis.plots import plot_sweep
from compete_env.experiments.analysis.standings import Standings
from compete_env.experiments.analysis.summary import summarize_sweep
from compete_env.experiments.payoffs import Equilibrium, Payoffs, payoffs
from compete_env.experiments.reproduce import presets, reproduce
from compete_env.experiments.storage.store import read_sweep
from compete_env.experiments.study import study
from compete_env.experiments.sweep import sweep
from compete_env.experiments.tournament import tournament
from compete_env.market.choices import UCB, EpsilonGreedy, Reputation
from compete_env.market.competition import Competition, compete
from compete_env.market.many import compete_many
from compete_env.market.measures import evaluate
from compete_env.market.population.evolve import evolve
from compete_env.market.population.result import Evolution
from compete_env.market.prediction.feedback_event import Feedback, FeedbackEvent
from compete_env.market.result import Result
from compete_env.market.rules import PredictionRules, PricingRules, RecommendationRules, StrategyRules
from compete_env.market.values import OneOf, PerAgent, PerGroup, PerOutput, PerUser
from compete_env.training.config import PPOConfig
from compete_env.training.exploitability import estimate_exploitability
from compete_env.training.policy import TrainedPolicy
from compete_env.training.storage import load_policy, save_policy
from compete_env.training.train import train_policy, train_seat_policies

register_environments()
benchmark._register()

__all__ = [
    "KNN",
    "MLP",
    "OLS",
    "UCB",
    "AgentCheckError",
    "AgentError",
    "Competition",
    "CoverAgent",
    "DataPurchaseGame",
    "DataWarning",
    "Dataset",
    "EpsilonGreedy",
    "Equilibrium",
    "Evolution",
    "Feedback",
    "FeedbackEvent",
    "Game",
    "GameError",
    "Greedy",
    "Logistic",
    "MarketBatch",
    "MatrixFactorization",
    "OneOf",
    "PPOConfig",
    "Payoffs",
    "PerAgent",
    "PerGroup",
    "PerOutput",
    "PerUser",
    "Phases",
    "Policy",
    "PredictionRules",
    "Predictor",
    "Preferences",
    "PricingRules",
    "RecommendationRules",
    "Recommender",
    "Reputation",
    "Result",
    "RiverAgent",
    "SklearnAgent",
    "Standings",
    "StrategyRules",
    "Task",
    "Thompson",
    "TorchAgent",
    "Trained",
    "TrainedPolicy",
    "TransformedAgent",
    "baselines",
    "benchmark",
    "check_agent",
    "check_game",
    "compete",
    "compete_many",
    "cover",
    "env",
    "estimate_exploitability",
    "evaluate",
    "evolve",
    "label_sequence",
    "load",
    "load_policy",
    "make_torchrl_env",
    "parallel_env",
    "payoffs",
    "play",
    "plot_sweep",
    "presets",
    "pricing_env",
    "read_sweep",
    "recommendation_env",
    "register_game",
    "reproduce",
    "save_policy",
    "sb3_env",
    "strategy_env",
    "study",
    "summarize_sweep",
    "sweep",
    "theorems",
    "tournament",
    "train_policy",
    "train_seat_policies",
    "vector_env",
]
