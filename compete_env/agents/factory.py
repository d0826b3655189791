"""Creation of each seat's agent from the template that the user passes."""

import copy
import itertools
import sys
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from compete_env._core.checks import MAX_AGENTS
from compete_env._core.copying import deep_copy
from compete_env.agents.adapters.common import (
    draw_seed,
    get_imported_classes,
    is_torch_module,
    iterate_components,
    reseed_model,
)
from compete_env.agents.adapters.river import RiverAgent, is_river_model
from compete_env.agents.adapters.sklearn import SklearnAgent
from compete_env.agents.adapters.sklearn_fitting import has_estimator_tags, is_estimator, is_fitted, is_frozen
from compete_env.agents.adapters.skorch_networks import iterate_networks
from compete_env.agents.adapters.torch import TorchAgent, has_required_arguments
from compete_env.agents.adapters.torch_modules import GENERATOR_LOCK, fork_torch_rng, import_torch
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.knn.agent import KNN
from compete_env.agents.networks.agents import MLP, Logistic
from compete_env.agents.ols.agent import OLS
from compete_env.agents.protocols import (
    clone_agent,
    declares_capability,
    describe_seat,
    format_seat_name,
    is_learner,
    is_policy,
    make_agent_error,
)
from compete_env.agents.recommenders.agents import Greedy, MatrixFactorization, Thompson
from compete_env.data import Task

_BUILT_IN_CLASSES = (KNN, OLS, MLP, Logistic, MatrixFactorization, Thompson, Greedy)
_MODEL_METHODS = ("learn", "predict", "recommend", "act", "fit", "predict_one")
_MAX_REPR_LENGTH = 59  # Characters of an argument that an error message quotes.
# The keys are ids, because CatBoost models are not hashable.
_WARNED_MODELS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Trained:
    """A template whose seats start from a copy of an agent or a model, including what it has learned.

    The copy is not reset and gets no seed set, while the other seats keep theirs. Its random generators are
    reseeded from the seat's stream. How it continues to learn depends on its kind:

    - A built-in agent or an adapter continues with the samples that it has stored. Without `Trained`, such
      an agent is rejected once it has learned. `CoverAgent` cannot be resumed.
    - A fitted scikit-learn estimator continues by `partial_fit`, if it has that method and knows every
      class. Otherwise it stays fixed, with a warning. Its labels must be those of `Dataset.y`. Without
      `Trained`, each seat gets an unfitted clone, with one warning.
    - A torch module keeps its weights, and first trains after `retrain_every` rows. Without `Trained`, it
      keeps its weights too, but trains on the seed set.
    - A River model continues by `learn_one`. Without `Trained`, each seat gets an untrained clone.
    - A custom agent continues from its current state. Without `Trained`, it is copied, and reset if it has
      a `reset` method.

    A trained recommender serves its seed users, but does not learn from them. In the strategy environment,
    the observations "novelty" and "data" count only the rows of the current episode.

    A predictor from the result of `compete`, `play` or `evolve` carries a record of its training rows and
    their encoding. A market converts the new data set to that encoding, and does not measure held-out
    quality on rows that the training used. It rejects users that the training used, unless `replace=True`.
    `Dataset.split_rows` gives two data sets with no training rows in common.

    Args:
        agent: An agent, a scikit-learn estimator, a torch module or a River model, or a function that
            returns one. It is not modified.

    Raises:
        TypeError: If `agent` is a class, a policy or another `Trained`.

    Example:
        >>> import compete_env as ce
        >>> past, present = ce.load("digits").split_rows(0.5)
        >>> veteran = ce.compete(past, [ce.KNN()], seed=0).agents[0]
        >>> result = ce.compete(present, [ce.Trained(veteran), ce.KNN()], rounds=100, alpha=4, seed=0)
        >>> bool(result.market_share[0] > result.market_share[1])
        True
    """

    agent: Any

    def __post_init__(self) -> None:
        if isinstance(self.agent, type | Trained) or is_policy(self.agent):
            raise TypeError(f"Trained requires an instance of an agent or a model, got agent={self.agent!r}")


def validate_templates(agents: Any) -> dict[str, Any]:
    """Validate the `agents` argument of a market.

    Args:
        agents: An iterable of templates, or a mapping from seat name to template.

    Returns:
        The templates by seat name. Unnamed seats get the default names.

    Raises:
        TypeError: If `agents` is a string, a single model or not iterable.
        ValueError: If `agents` is empty or too long, or two of its keys convert to the same string.
    """
    if isinstance(agents, str) or _is_model(agents) or not isinstance(agents, Iterable):
        agents_repr = " ".join(repr(agents).split())
        example = agents_repr if len(agents_repr) <= _MAX_REPR_LENGTH else "agent"
        raise TypeError(
            f"agents must be a list or a dict with one agent for each seat, such as [{example}] * 4, "
            f"got {type(agents).__name__}"
        )
    if not isinstance(agents, Sized):
        agents = list(itertools.islice(agents, MAX_AGENTS + 1))
    if len(agents) > MAX_AGENTS:
        raise ValueError(f"agents must contain at most {MAX_AGENTS:,} agents, got at least {len(agents):,}")
    if not isinstance(agents, Mapping):
        agents = {format_seat_name(seat): template for seat, template in enumerate(agents)}
    templates = {str(name): template for name, template in agents.items()}
    if not templates:
        raise ValueError("agents must contain at least one agent, got an empty collection")
    if len(templates) < len(agents):
        raise ValueError(f"seat names must differ after conversion to str, got the keys {list(agents)}")
    return templates


def is_built_in(template: Any) -> bool:
    """Return whether the type of `template` is exactly one of the package's reference learners."""
    return type(template) in _BUILT_IN_CLASSES


def is_factory(template: Any) -> bool:
    """Return whether `template` is a class or a function that creates the agent."""
    return isinstance(template, type) or (callable(template) and not _is_model(template))


def instantiate_template(template: Any) -> Any:
    """Create an agent from a template, without resetting it.

    Args:
        template: An agent or a model, a class or function that creates one, or a `Trained`.

    Returns:
        A copy of the template or of the factory's result. Another library's model is wrapped in its adapter.

    Raises:
        TypeError: If `template` is a Stable-Baselines3 model, or an agent that cannot be copied.
    """
    if isinstance(template, Trained):
        template = template.agent
    _check_not_sb3_model(template)
    if is_factory(template):
        template = _call_factory(template)
        _check_not_sb3_model(template)
        if _is_agent(template):
            # A factory may return the same object at every call, or an object that cannot be copied.
            with suppress(TypeError):
                template = deep_copy(template)
            return template
    if _is_agent(template):
        return clone_agent(template, "pass its class, or a function that makes it")
    if is_torch_module(template):
        return TorchAgent(template)
    if is_river_model(template):
        return RiverAgent(template)
    return SklearnAgent(template) if is_estimator(template) else copy.deepcopy(template)


def create_agent(template: Any, seat: int, task: Task, rng: np.random.Generator, data: Any = None) -> Any:
    """Create the agent of one seat.

    Args:
        template: The seat's template; see `instantiate_template`.
        seat: The seat's index, for error messages.
        task: The market's task.
        rng: The seat's random generator.
        data: The market's data set, on which a `SklearnAgent` tests whether its estimator can be fitted.

    Returns:
        The new agent. It has been reset, unless `template` is a `Trained`.

    Raises:
        TypeError: If the agent lacks a method that `task` requires.
        ValueError: If the agent does not support `task`, or has learned and is not wrapped in `Trained`.
        AgentError: If the agent's `reset` raises any other exception.
    """
    # A built-in learner's `reset` replaces all its state, so a shallow copy is sufficient.
    agent = copy.copy(template) if is_built_in(template) else instantiate_template(template)
    if is_factory(template) and _has_module_instance(agent):
        # The factory drew the weights from torch's global generator, so repeat the call with the seat's seed.
        with fork_torch_rng(draw_seed(rng), import_torch().device("cpu")):
            agent = instantiate_template(template)
    _check_required_methods(seat, agent, task)
    is_trained = isinstance(template, Trained)
    if isinstance(agent, BuiltInAgent) and agent._has_learned() and not is_trained:
        raise ValueError(
            f"{describe_seat(seat, agent)} has already learned, and a reset would discard its state: pass "
            f"ce.Trained(agent) to keep that state, or a new {type(agent).__name__}(...) to start untrained"
        )
    if isinstance(agent, SklearnAgent):
        agent._dataset_ref = data and weakref.ref(data)
        if not is_trained:
            # Copying an adapter copies its estimator, and `warn_if_fitted` needs the user's object.
            original = agent if is_factory(template) else template
            warn_if_fitted(getattr(original, "_template", original))
    try:
        if is_trained and isinstance(agent, BuiltInAgent):
            agent._resume(task, rng)
        elif is_trained:
            reseed_agent(agent, rng)
        elif hasattr(agent, "reset"):
            agent.reset(task, rng)
    except ValueError as error:
        raise ValueError(f"{format_seat_name(seat)} does not support this task: {error}") from error
    except Exception as error:
        raise make_agent_error(seat, agent, "in reset", error) from error
    return agent


def check_predict_proba_override(seat: int, agent: Any, quality: Any) -> None:
    """Check that a quality that scores probabilities does not ignore an overridden `predict`.

    Args:
        seat: The seat's index, for the error message.
        agent: The seat's agent.
        quality: The market's `quality` rule, for the error message.

    Raises:
        ValueError: If `agent` derives from a built-in agent and overrides `predict` but not `predict_proba`.
    """
    if not (isinstance(agent, BuiltInAgent) and hasattr(agent, "predict_proba")):
        return
    if not declares_capability(agent, "predict_proba", "predict") and "predict_proba" not in vars(agent):
        raise ValueError(
            f"{describe_seat(seat, agent)} replaces predict, but quality={quality!r} scores only "
            "predict_proba: override predict_proba too, even if it only returns super().predict_proba(X)"
        )


def reseed_agent(agent: Any, rng: np.random.Generator) -> None:
    """Reseed from `rng` the generators in the custom `agent`, and every built-in agent that it contains."""
    reseed_model(agent, None, rng)
    for component in iterate_components(agent):
        if isinstance(component, BuiltInAgent):
            component._reseed(rng)


def warn_if_fitted(model: Any) -> None:
    """Warn, once for each `model`, if it is a fitted estimator whose state cloning will discard."""
    if not has_estimator_tags(model) or id(model) in _WARNED_MODELS:
        return
    final_step = model.steps[-1][1] if hasattr(model, "steps") else model
    if is_fitted(model) and not (is_frozen(model) or is_frozen(final_step)):
        _WARNED_MODELS[id(model)] = model
        warnings.warn(
            f"{type(model).__name__} is fitted, but each seat starts from an unfitted clone: to keep "
            "its fitted state, pass ce.Trained(model)",
            stacklevel=2,
        )


def _check_required_methods(seat: int, agent: Any, task: Task) -> None:
    """Raise TypeError if `agent`, whose index is `seat`, lacks a method that `task` requires."""
    required_methods = ("recommend" if task.kind == "recommendation" else "predict", "learn")
    missing_methods = [method for method in required_methods if not callable(getattr(agent, method, None))]
    if not missing_methods:
        return
    if is_policy(agent):
        raise TypeError(
            f"{describe_seat(seat, agent)} is a policy, which acts on an environment's observations "
            "and does not learn: pass it to play(env, agents)"
        )
    raise TypeError(
        f"{describe_seat(seat, agent)} has no {' or '.join(missing_methods)} method, "
        f"which a {task.kind} task requires"
    )


def _is_model(obj: Any) -> bool:
    """Return whether `obj` is a torch module, or has a method of an agent, a policy or a model."""
    return is_torch_module(obj) or any(hasattr(obj, method) for method in _MODEL_METHODS)


def _is_agent(obj: Any) -> bool:
    """Return whether `obj` is a learner or a policy, and therefore needs no adapter."""
    return is_learner(obj) or is_policy(obj)


def _has_module_instance(obj: Any) -> bool:
    """Return whether the adapter or estimator `obj` was constructed with an instance of a torch module."""
    if isinstance(obj, TorchAgent):
        return is_torch_module(obj.module)
    estimator = obj._template if isinstance(obj, SklearnAgent) else obj
    return is_estimator(estimator) and any(
        is_torch_module(network.module) for network in iterate_networks(estimator)
    )


def _check_not_sb3_model(obj: Any) -> None:
    """Raise TypeError if `obj` is a Stable-Baselines3 model, whose `learn` has another contract."""
    algorithms = get_imported_classes("stable_baselines3.common.base_class", "BaseAlgorithm")
    policies = get_imported_classes("stable_baselines3.common.policies", "BasePolicy")
    obj_class = obj if isinstance(obj, type) else type(obj)
    if issubclass(obj_class, algorithms + policies):
        raise TypeError(
            f"{obj_class.__name__} is a Stable-Baselines3 model, which acts on an environment's "
            "observations: wrap it as ce.Policy(model), and pass that to play(env, agents) or as a rival"
        )


def _call_factory(factory: Any) -> Any:
    """Return `factory()`, or for a torch module a `TorchAgent` that calls `factory` with the seat's seed."""
    module_classes = get_imported_classes("torch.nn", "Module")
    if isinstance(factory, type) and issubclass(factory, module_classes) and not _is_agent(factory):
        return TorchAgent(factory)
    torch: Any = sys.modules.get("torch")
    with GENERATOR_LOCK:
        rng_state = torch and torch.get_rng_state()
        try:
            instance = factory()
        except TypeError as error:
            is_raised_inside_factory = error.__traceback__ and error.__traceback__.tb_next
            if is_raised_inside_factory or not has_required_arguments(factory):
                raise
            raise TypeError(
                f"an agent's factory must take no arguments, but {error}. If it creates a torch module "
                "from (n_features, n_outputs), pass ce.TorchAgent(factory)"
            ) from error
        if is_torch_module(instance) and not _is_agent(instance):
            _check_not_sb3_model(instance)
            instance = TorchAgent(factory)
        if torch and (isinstance(instance, TorchAgent) or _has_module_instance(instance)):
            torch.set_rng_state(rng_state)
    return instance
