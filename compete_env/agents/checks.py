"""`check_agent`, the conformance check for user-defined agents."""

import copy
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from compete_env._core.checks import check_option
from compete_env.agents.calls import InvalidActionError
from compete_env.agents.factory import instantiate_template
from compete_env.agents.protocols import AgentError, declares_capability, get_agent_name, has_pure_predict
from compete_env.agents.scenarios import CheckScenario, PredictorScenario, RecommenderScenario, ScenarioResult
from compete_env.data import Dataset, Preferences, resolve_data

_SHORT_SCENARIO_ROUNDS = 60
_LONG_SCENARIO_ROUNDS = 2000
_REGRESSION_TOLERANCE = 1e-5  # Relative to the largest absolute prediction.


class AgentCheckError(AssertionError):
    """An agent failed `check_agent`. It is an `AssertionError`, so a test framework reports it as a failure.

    Args:
        name: The name of the agent.
        problems: One message for each failed check. The list is available as the attribute `problems`.
    """

    def __init__(self, name: str, problems: list[str]) -> None:
        super().__init__(name, problems)
        self.problems = problems

    def __str__(self) -> str:
        return f"{self.args[0]} failed check_agent:" + "".join(f"\n- {problem}" for problem in self.problems)


def check_agent(
    agent: Any, data: Dataset | Preferences | str | None = None, *, task: str | None = None
) -> None:
    """Check that an agent follows the `Predictor` or `Recommender` protocol, by running it on a few users.

    It returns None if every check passes, so one call is a complete unit test. The checks are:

    - The required methods exist and raise no exception. Their outputs have the right shape, type and range,
      for single users and for batches.
    - Two runs with the same seed agree, and leave the global generators of Python, NumPy and torch
      unchanged. This finds unseeded randomness, and state that is shared between copies.
    - The agent learns: other labels or clicks change some output within 2,000 rounds. An agent that ignores
      its data on purpose, such as a constant baseline, fails this check but can still compete.
    - A predictor retains earlier samples: changing all samples but the last changes a final prediction.
    - The trained agent can be deep-copied, which `evaluate` requires.
    - With `pure_predict`, extra calls of `predict` change nothing. A row's prediction is the same alone as
      in a batch: exactly for labels, and within a relative tolerance of 1e-5 for numbers.
    - With `patience`, the predictions do not change earlier than it declares.
    - `predict_proba` returns one column for each class, in non-negative rows that sum to 1.
    - `best_item` has no side effects.

    For generation, outputs are compared exactly, and the agent need not learn.

    Args:
        agent: Any agent or template that `compete` accepts for a seat. It is not modified.
        data: The data set or its name, for an agent that requires specific sizes or raw inputs. The default
            is a small synthetic population.
        task: "classification", "regression", "generation" or "recommendation". The default is the task of
            `data`. Without `data`, it is the first task that the agent's methods and its `reset` accept, in
            this order: three classes, two classes, regression and recommendation. Pass "regression" for a
            regressor that does not reject classification.

    Raises:
        AgentCheckError: If any check fails. Its `problems` lists the failures.
        ValueError: If `task` is not one of the options, or differs from the task of `data`.

    Example:
        >>> import compete_env as ce
        >>> ce.check_agent(ce.KNN())
        >>> class Constant:
        ...     def learn(self, X, y):
        ...         pass
        ...
        ...     def predict(self, X):
        ...         return [0] * len(X)
        >>> try:
        ...     ce.check_agent(Constant())
        ... except ce.AgentCheckError as error:
        ...     print(error.problems)
        ['it ignores the samples passed to learn in the rounds: other targets give the same outputs']
    """
    check_option("task", task, (None, "classification", "regression", "generation", "recommendation"))
    if data is None and task == "generation":
        numbers = range(100)
        data = Dataset([f"Add 1 to {n}." for n in numbers], [str(n + 1) for n in numbers], task="generation")
    candidates = _create_synthetic_populations() if data is None else [resolve_data(data)]
    populations = [population for population in candidates if task in (None, population.task)]
    if not populations:
        raise ValueError(f"task must match data.task={candidates[0].task!r}, got task={task!r}")
    name = getattr(agent, "__name__", None) or get_agent_name(agent)
    problems: list[str] = []
    try:
        instance = instantiate_template(agent)
        name = get_agent_name(instance)
        is_recommender = hasattr(instance, "recommend")
        # Try the populations that match the agent's methods first.
        populations.sort(key=lambda population: isinstance(population, Preferences) != is_recommender)
        problems.extend(_find_problems(agent, _select_population(agent, populations)))
    except (AgentError, TypeError, ValueError) as error:
        message = str(error)
        is_task_inferred = data is None and task is None
        if isinstance(error, InvalidActionError) and is_task_inferred and not is_recommender:
            message += ' (if it predicts numbers, pass task="regression")'
        raise AgentCheckError(name, [*problems, message]) from error
    if problems:
        raise AgentCheckError(name, problems)


def _create_synthetic_populations() -> list[Dataset | Preferences]:
    """Return populations for three classes, two classes, regression and recommendation, in that order."""
    X = np.random.default_rng(0).random((400, 5))
    targets = X @ [2, -1, 1, 0, 0.5]
    three_class_labels = np.digitize(targets, np.quantile(targets, [0.5, 0.8]))
    binary_labels = np.digitize(targets, np.quantile(targets, [0.6]))
    return [
        Dataset(X, three_class_labels, task="classification"),
        Dataset(X, binary_labels, task="classification"),
        Dataset(X, targets, task="regression"),
        Preferences.low_rank(n_users=6, n_items=4, rank=2),
    ]


def _create_scenario(
    template: Any, data: Dataset | Preferences, rounds: int
) -> PredictorScenario | RecommenderScenario:
    """Return a scenario of `rounds` rounds for agents from `template`, of the class that fits `data`."""
    if isinstance(data, Preferences):
        return RecommenderScenario(template, data, rounds)
    return PredictorScenario(template, data, rounds)


def _select_population(template: Any, populations: list[Dataset | Preferences]) -> Dataset | Preferences:
    """Return the first of `populations` whose task `template` accepts, or raise the first one's error."""
    errors = []
    for population in populations:
        try:
            scenario = _create_scenario(template, population, _SHORT_SCENARIO_ROUNDS)
            agent = scenario.create_agent()
            if isinstance(scenario, PredictorScenario):
                scenario.bypass_transforms(agent)  # This resets the agent inside a `TransformedAgent`.
        except (TypeError, ValueError) as error:
            errors.append(error)
        else:
            return population
    raise errors[0]


def _find_problems(template: Any, data: Dataset | Preferences) -> Iterator[str]:
    """Yield a message for each check that agents from `template` fail on `data`."""
    scenario = _create_scenario(template, data, _SHORT_SCENARIO_ROUNDS)
    initial_states = _get_global_random_states()
    baseline = scenario.run()
    agent = baseline.agent
    used_libraries = [
        library
        for library, state in _get_global_random_states().items()
        if state != initial_states.get(library, state)
    ]
    for library in used_libraries:
        yield f"it uses {library}'s global random state: use the rng argument of reset(task, rng)"
    try:
        copy.deepcopy(agent)
    except Exception as error:
        yield f"it cannot be copied after training, but evaluation requires a deep copy: {error}"

    # The remaining checks compare runs, so they require a reproducible agent.
    if used_libraries:
        return
    if not _has_same_outputs(baseline, scenario.run()):
        yield (
            "two runs with the same seed differ: use the rng argument of reset(task, rng), and store no "
            "state in class attributes or global variables"
        )
        return

    # An agent may retrain rarely, so a failure in the short scenario is confirmed in the long one.
    # A generator may be a fixed model, and its samples may have no targets to corrupt.
    if data.task != "generation" and _find_learning_problem(scenario):
        long_scenario = _create_scenario(template, data, _LONG_SCENARIO_ROUNDS)
        if problem := _find_learning_problem(long_scenario):
            yield problem
    if isinstance(scenario, PredictorScenario):
        if has_pure_predict(agent):
            yield from _find_purity_problems(scenario, baseline)
        yield from _find_probability_problems(scenario, agent)
    elif declares_capability(agent, "best_item", "recommend") and _has_side_effects(
        scenario.probe_best_items, scenario, baseline
    ):
        yield "best_item has side effects: calling it changes later recommendations"


def _get_global_random_states() -> dict[str, bytes]:
    """Return the pickled state of the global generator of Python, NumPy and, if it is imported, torch."""
    states = {"Python": random.getstate(), "NumPy": np.random.get_state(legacy=False)}  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy()
    return {library: pickle.dumps(state) for library, state in states.items()}


def _has_same_outputs(first: ScenarioResult, second: ScenarioResult) -> bool:
    """Return whether the runs `first` and `second` have equal outputs in the rounds and on the probes."""
    return np.array_equal(first.round_outputs, second.round_outputs) and np.array_equal(
        first.probe_outputs, second.probe_outputs
    )


def _has_side_effects(probe: Callable[[Any], Any], scenario: CheckScenario, baseline: ScenarioResult) -> bool:
    """Return whether calling `probe(agent)` after every round of `scenario` changes `baseline`'s outputs."""
    return not _has_same_outputs(baseline, scenario.run(after_round=probe))


def _find_learning_problem(scenario: CheckScenario) -> str | None:
    """Return a message if corrupting the training targets of `scenario` has no effect on the outputs."""
    baseline = scenario.run()
    if _has_same_outputs(baseline, scenario.run(corrupted_rounds=range(scenario.rounds))):
        return "it ignores the samples passed to learn in the rounds: other targets give the same outputs"
    if isinstance(scenario, PredictorScenario):
        all_but_last_corrupted = scenario.run(corrupted_rounds=range(-1, scenario.rounds - 1))
        if np.array_equal(baseline.probe_outputs, all_but_last_corrupted.probe_outputs):
            return "it forgets its earlier samples: learn receives only new rows, so store the earlier ones"
    return None


def _find_purity_problems(scenario: PredictorScenario, baseline: ScenarioResult) -> Iterator[str]:
    """Yield a message for each violation of `pure_predict` or `patience` by `baseline.agent`."""
    agent = baseline.agent
    if _has_side_effects(scenario.probe, scenario, baseline) or not np.array_equal(
        scenario.probe(agent), scenario.probe(agent)
    ):
        yield "it declares pure_predict, but predict has side effects: a call changes later predictions"
        return
    batched = scenario.probe(agent)
    unbatched = np.concatenate([scenario.predict(agent, row[None], None) for row in scenario.probe_rows])
    tolerance = _REGRESSION_TOLERANCE * np.abs(unbatched).max() if scenario.task.kind == "regression" else 0
    if np.abs(batched - unbatched).max() > tolerance:
        yield "it declares pure_predict, but a row's prediction depends on the other rows of the batch"
    # Corrupted targets after a correct seed set change even a model that correct targets would not change.
    if declares_capability(agent, "patience", "learn", "predict") and (
        _has_early_update(scenario, corrupted_rounds=range(0))
        or _has_early_update(scenario, corrupted_rounds=range(scenario.rounds))
    ):
        yield (
            "its predictions changed after one row although patience was greater than 1: patience must "
            "not exceed the number of rows until the next update"
        )


def _has_early_update(scenario: PredictorScenario, corrupted_rounds: range) -> bool:
    """Return whether one row changes the predictions while `patience > 1`, with these `corrupted_rounds`."""
    history = []

    def record_state(agent: Any) -> None:
        history.append((agent.patience, scenario.probe(agent)))

    scenario.run(corrupted_rounds, after_round=record_state)
    return any(
        rows_until_update > 1 and not np.array_equal(old_predictions, new_predictions)
        for (rows_until_update, old_predictions), (_, new_predictions) in pairwise(history)
    )


def _find_probability_problems(scenario: PredictorScenario, agent: Any) -> Iterator[str]:
    """Yield a message if `agent.predict_proba` exists and is invalid on the probes of `scenario`."""
    if not (scenario.task.n_classes and hasattr(agent, "predict_proba")):
        return
    expected_shape = (len(scenario.probe_rows), scenario.task.n_classes)
    agent, data = scenario.bypass_transforms(agent)
    try:
        probabilities = np.asarray(agent.predict_proba(data.get_inputs(scenario.probe_rows)), np.float64)
    except Exception as error:
        yield f"predict_proba raised {type(error).__name__}: {error}"
        return
    if probabilities.shape != expected_shape:
        yield (
            f"predict_proba must return shape {expected_shape}, with one column for each class, "
            f"got {probabilities.shape}"
        )
    elif not (np.all(probabilities >= 0) and np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)):
        yield "predict_proba must return rows of non-negative probabilities that sum to 1"
