"""Cover's lemma: forecasters that choose on which label sequences they fail.

No forecaster beats random guessing on average over all sequences of T labels from 0..K-1. But for any
stable goal phi with mean 1 - 1/K, some forecaster has expected mistake rate phi(y) on each sequence y.
See Cover, "Behavior of sequential predictors of binary sequences", and Rakhlin and Sridharan, "A
tutorial on online supervised learning with applications to node classification in social networks".
"""

from compete_env.cover.conditions import Violation, find_violation, goal_mean, is_achievable, is_stable
from compete_env.cover.constant import best_constant
from compete_env.cover.forecaster import Forecaster
from compete_env.cover.goals import Goal as Goal
from compete_env.cover.goals import batched, nearest
from compete_env.cover.sequences import TooLargeError, all_sequences
from compete_env.cover.smoothed import smoothed_best_constant
from compete_env.cover.water_filling import water_fill

__all__ = [
    "Forecaster",
    "TooLargeError",
    "Violation",
    "all_sequences",
    "batched",
    "best_constant",
    "find_violation",
    "goal_mean",
    "is_achievable",
    "is_stable",
    "nearest",
    "smoothed_best_constant",
    "water_fill",
]
