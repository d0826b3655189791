"""The types of `**rules`, generated from `rules.py` by `tests/generate_rule_types.py`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, TypedDict

from compete_env.market.values import PerAgent, PerGroup, PerOutput, PerUser


class PricingRuleArguments(TypedDict, total=False):
    alpha: float | PerUser | PerGroup
    seed_size: int | PerAgent
    feedback: Literal["winner", "iid", "all"] | Callable[..., Any]
    replace: bool
    first_user: int | None
    keep_controls: bool
    choice: Any
    epsilon: float
    bias: PerAgent | PerGroup | None
    outside_option: float | None
    switching_cost: float
    cost: float | PerOutput | PerAgent
    feedback_rate: float
    label_noise: float
    delay: int
    alliances: Collection[Collection[int]]
    quality: Literal["squared", "absolute", "brier", "log"] | Callable[..., Any] | PerOutput | None
    reward: Literal["win", "probability"]
    permute_labels: bool
    evaluate_losers: bool
    record_predictions: bool


class PredictionRuleArguments(PricingRuleArguments, total=False):
    price: float | PerOutput | PerAgent | None


class StrategyRuleArguments(PredictionRuleArguments, total=False):
    entry_cost: float | PerAgent
    budget: int | PerAgent


class RecommendationRuleArguments(TypedDict, total=False):
    choice: Any
    seed_size: int | PerAgent
    feedback: Literal["winner", "iid", "all"]
    reward: Literal["win", "click"]


class RuleArguments(TypedDict, total=False):
    alpha: float | PerUser | PerGroup
    seed_size: int | PerAgent
    feedback: Literal["winner", "iid", "all"] | Callable[..., Any]
    replace: bool
    first_user: int | None
    keep_controls: bool
    choice: Any
    epsilon: float
    bias: PerAgent | PerGroup | None
    outside_option: float | None
    switching_cost: float
    price: float | PerOutput | PerAgent | None
    cost: float | PerOutput | PerAgent
    feedback_rate: float
    label_noise: float
    delay: int
    alliances: Collection[Collection[int]]
    quality: Literal["squared", "absolute", "brier", "log"] | Callable[..., Any] | PerOutput | None
    reward: Literal["win", "probability"] | Literal["win", "click"]
    permute_labels: bool
    evaluate_losers: bool
    record_predictions: bool


class SweepRuleArguments(TypedDict, total=False):
    alpha: Iterable[Any] | float | PerUser | PerGroup
    seed_size: Iterable[Any] | int | PerAgent
    feedback: Iterable[Any] | Literal["winner", "iid", "all"] | Callable[..., Any]
    replace: Iterable[Any] | bool
    first_user: Iterable[Any] | int | None
    keep_controls: Iterable[Any] | bool
    choice: Any
    epsilon: Iterable[Any] | float
    bias: Iterable[Any] | PerAgent | PerGroup | None
    outside_option: Iterable[Any] | float | None
    switching_cost: Iterable[Any] | float
    price: Iterable[Any] | float | PerOutput | PerAgent | None
    cost: Iterable[Any] | float | PerOutput | PerAgent
    feedback_rate: Iterable[Any] | float
    label_noise: Iterable[Any] | float
    delay: Iterable[Any] | int
    alliances: Iterable[Any] | Collection[Collection[int]]
    quality: (
        Iterable[Any] | Literal["squared", "absolute", "brier", "log"] | Callable[..., Any] | PerOutput | None
    )
    reward: Iterable[Any] | Literal["win", "probability"] | Literal["win", "click"]
    permute_labels: Iterable[Any] | bool
    evaluate_losers: Iterable[Any] | bool
    record_predictions: Iterable[Any] | bool


class EntrantRuleArguments(TypedDict, total=False):
    seed_size: int
    bias: float
    price: float | PerOutput
    cost: float | PerOutput
