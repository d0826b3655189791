"""Parsers for agent and rule specifications in command-line arguments and settings files.

A specification has Python syntax but is never executed: `knn`, `MLP(hidden=16)`, `my_module:MyAgent(3)`,
`inf`, `iid`, `PerAgent([100, 3])`, `PerUser(norm(2, 1))`, `Reputation(100, 0.1)`.
"""

import ast
import importlib
import math
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from compete_env import agents
from compete_env.envs import baselines
from compete_env.market.choices import UCB, EpsilonGreedy, Reputation
from compete_env.market.values import PerAgent, PerGroup, PerUser

type _Constructors = dict[str, Any]  # by lowercase name

TFIDF_SPEC = "tfidf"
_IMPORT_PATTERN = re.compile(r"(?P<module>[\w.]+):(?P<expression>[A-Za-z_]\w*(\(.*\))?)", re.DOTALL)
# The start of an import, a call, a container or a quoted string.
_EXPRESSION_PREFIX = re.compile(r"[\w.]+:[A-Za-z_]|[A-Za-z_]\w*\(|[\[({'\"]")
_CONSTANTS = {"inf": math.inf, "infinity": math.inf, "true": True, "false": False, "none": None}
_RULE_CLASSES = (PerAgent, PerUser, PerGroup, Reputation, EpsilonGreedy, UCB)
_RULE_CONSTRUCTORS = {cls.__name__.lower(): cls for cls in _RULE_CLASSES}
_LEARNER_NAMES = [name for name in agents.__all__ if hasattr(getattr(agents, name), "reset")]
_AGENT_CONSTRUCTORS = {
    **{name.lower(): getattr(agents, name) for name in _LEARNER_NAMES},
    "mf": agents.MatrixFactorization,
    **{name.lower(): getattr(baselines, name) for name in baselines.__all__},
}


def parse_setting(text: str) -> Any:
    """Parse the value of a study's setting.

    Only call syntax constructs an agent or a rule. Other `text` that is not a literal is returned unchanged.
    """
    if _EXPRESSION_PREFIX.match(text):
        return _parse_expression(text, _AGENT_CONSTRUCTORS | _RULE_CONSTRUCTORS)
    with suppress(ValueError):
        return _parse_expression(text, {})
    return text


def parse_agent(text: str) -> Any:
    """Parse an agent specification.

    Args:
        text: The case-insensitive name of a built-in agent or baseline, or `module:Name`. Either may be
            followed by arguments.

    Raises:
        ValueError: `text` names no known agent, or cannot be parsed or imported.
    """
    if not _is_resolvable(text, _AGENT_CONSTRUCTORS):
        raise ValueError(
            f"unknown agent {text!r}: use {', '.join(_LEARNER_NAMES)}, a baseline, "
            "or module:Class for a custom agent"
        )
    return _parse_expression(text, _AGENT_CONSTRUCTORS)


def create_tfidf_model(task: str) -> Any:
    """Return the command line's model of text for `task`: TF-IDF features and a linear model."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline

    # TF-IDF rows have unit length, for which scikit-learn's default penalty is too strong.
    model = LogisticRegression(alpha=0.1, max_iter=1000) if task == "classification" else Ridge(alpha=0.1)
    return make_pipeline(TfidfVectorizer(), model)


def parse_firm(text: str, task: str) -> Any:
    """Parse the specification of a firm's estimator.

    Args:
        text: `linear`, `tree`, `forest` or `module:Name`, optionally followed by arguments; or `tfidf`.
        task: "classification" selects scikit-learn's classifiers, and any other value its regressors.

    Raises:
        ValueError: `text` names no known estimator, or cannot be parsed or imported.
    """
    from sklearn import ensemble, linear_model, tree

    if text.lower() == TFIDF_SPEC:
        return create_tfidf_model(task)
    if task == "classification":
        constructors = {
            "linear": partial(linear_model.LogisticRegression, max_iter=1000),
            "tree": tree.DecisionTreeClassifier,
            "forest": ensemble.RandomForestClassifier,
        }
    else:
        constructors = {
            "linear": linear_model.Ridge,
            "tree": tree.DecisionTreeRegressor,
            "forest": ensemble.RandomForestRegressor,
        }
    if not _is_resolvable(text, constructors):
        raise ValueError(
            f"unknown firm {text!r}: use {', '.join(constructors)}, {TFIDF_SPEC}, "
            "or module:Class for another estimator"
        )
    return _parse_expression(text, constructors)


def parse_value(text: str) -> Any:
    """Parse `text` as the value of a rule. An unknown identifier is returned as a string."""
    return _parse_expression(text, _RULE_CONSTRUCTORS)


def import_name(module: str, name: str) -> Any:
    """Import `module` and return its attribute `name`. Raise ValueError if either step fails."""
    # Search the working directory, as `python -m` does. Workers inherit sys.path.
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.append(working_directory)
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise ValueError(f"cannot import {module}:{name}: {type(error).__name__}: {error}") from error


def _is_resolvable(text: str, constructors: _Constructors) -> bool:
    """Return whether `text` is an import or starts with a name in `constructors`."""
    name = text.partition("(")[0].strip().lower()
    return name in constructors or _IMPORT_PATTERN.fullmatch(text.strip()) is not None


def _parse_expression(text: str, constructors: _Constructors) -> Any:
    """Return the value of `text`, which may call `constructors` or one imported name."""
    source = text.strip()
    if match := _IMPORT_PATTERN.fullmatch(source):
        source = match["expression"]
        name = source.partition("(")[0]
        imported = import_name(match["module"], name)
        if name == source and not isinstance(imported, type):
            return imported
        constructors = constructors | {name.lower(): imported}
    try:
        return _evaluate_node(ast.parse(source, mode="eval").body, constructors)
    except (SyntaxError, TypeError) as error:
        raise ValueError(f"cannot read {text!r}: {error.args[0]}") from error


def _evaluate_node(node: ast.expr | None, constructors: _Constructors) -> Any:
    """Return the value of `node`, resolving names in `constructors`, `_CONSTANTS` or `scipy.stats`."""
    evaluate_child = partial(_evaluate_node, constructors=constructors)
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate_child(operand)
        case ast.List(items):
            return [evaluate_child(item) for item in items]
        case ast.Tuple(items):
            return tuple(evaluate_child(item) for item in items)
        case ast.Dict(keys, values):
            return {evaluate_child(key): evaluate_child(value) for key, value in zip(keys, values)}
        case ast.Name(name) if name.lower() in constructors:
            return constructors[name.lower()]()
        case ast.Name(name):
            return _CONSTANTS.get(name.lower(), name)
        case ast.Call(ast.Name(name), args, keywords):
            kwargs = {str(keyword.arg): evaluate_child(keyword.value) for keyword in keywords}
            constructor = constructors.get(name.lower()) or _get_distribution(name)
            return constructor(*(evaluate_child(arg) for arg in args), **kwargs)
    raise TypeError("expected a literal, an identifier, a container or a call such as Reputation(100)")


def _get_distribution(name: str) -> Any:
    """Return the `scipy.stats` distribution called `name`, or raise TypeError."""
    from scipy import stats

    distribution = getattr(stats, name, None)
    if not isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        class_names = ", ".join(cls.__name__ for cls in _RULE_CLASSES)
        raise TypeError(f"expected {class_names} or a scipy.stats distribution, got {name}")
    return distribution
