"""The evaluation of agents on a population.

The population is the held-out users in a prediction market, and all users in a recommender market.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.agents.calls import (
    call_predict_proba,
    call_predict_validated,
    call_recommend,
    generate_in_batches,
)
from compete_env.agents.conversion import (
    ConvertedAgent,
    check_input_units,
    find_agent_conversion,
    unwrap_agent,
)
from compete_env.agents.factory import Trained, is_factory, validate_templates
from compete_env.agents.protocols import clone_agent, declares_capability, has_pure_predict
from compete_env.agents.provenance import describe_person_matching, get_training_record, set_training_record
from compete_env.agents.transformed.view import bypass_transforms
from compete_env.data import Dataset, Preferences, resolve_data
from compete_env.data.encoding import Conversion, Encoding, find_respelled_class
from compete_env.market.prediction.scoring import (
    Scorer,
    check_quality,
    score_probabilities,
    unpermute_labels,
)
from compete_env.market.rules import PredictionRules


def evaluate(
    data: Dataset | Preferences | str,
    agents: Iterable[Any] | Mapping[str, Any],
    *,
    quality: Any = None,
    label_names: np.ndarray | None = None,
) -> np.ndarray:
    """Compute each trained agent's mean quality on the held-out users, without modifying the agents.

    This is the measure `Result.population_quality`, for any agents and any data set. An agent that comes from
    a result receives the data in the features, classes and units of its training. Held-out rows that were
    used to train any of the agents are excluded for all of them.

    A recommender's quality is the click probability of its best item, averaged uniformly over all users.

    Args:
        data: A `Dataset`, a `Preferences` matrix, or the name of a data set.
        agents: The trained agents, as a list or a dict by name, such as `Result.agents`. `Trained(agent)` is
            equivalent to `agent`.
        quality: The metric, as for the rule `quality` of `PredictionRules`. The default is accuracy for
            classification and the negative squared error for regression. Generation has no default, and
            recommenders accept no value.
        label_names: For agents that were trained under `permute_labels=True`, the label that they use for
            each class index, such as an environment's `label_names`. Agents from a result do not need it.

    Returns:
        An array with one mean quality for each agent, in the order of `agents`.

    Raises:
        ValueError: If `quality` does not apply to `data`, or `label_names` is not a permutation of its
            labels. Also if `data` cannot be converted for an agent, or has no unused held-out row.
        AgentError: If an agent raises an exception.

    Example:
        >>> import compete_env as ce
        >>> result = ce.compete("digits", [ce.KNN()] * 2, rounds=200, seed=0)
        >>> accuracies = ce.evaluate("digits", result.agents)
        >>> accuracies.tolist() == result.population_quality.tolist()
        True
    """
    data = resolve_data(data)
    if isinstance(data, Dataset):
        check_quality(data, PredictionRules(quality=quality))
    elif quality is not None:
        raise ValueError(
            f"the rule 'quality' does not apply to the recommender market, got quality={quality!r}"
        )
    n_classes = getattr(data, "n_classes", 0)
    if label_names is not None and sorted(label_names) != list(range(n_classes)):
        raise ValueError(
            f"label_names must be a permutation of {data.name}'s labels, range({n_classes}), "
            f"got {label_names!r}"
        )
    agents_by_seat = dict(enumerate(map(_unwrap_trained, validate_templates(agents).values())))
    rules = PredictionRules(quality=quality)
    if isinstance(data, Preferences):
        return Evaluation(data, rules, agents_by_seat, None).means
    if not rules.has_custom_quality:  # The built-in qualities can score a class that `data` lacks.
        data = _add_trained_classes(data, agents_by_seat.values())
    converted = {
        seat: _convert_agent(seat, agent, data, label_names) for seat, agent in agents_by_seat.items()
    }
    evaluation = Evaluation(data, rules, converted, None)
    if not len(evaluation.users):
        raise ValueError(
            f"the agents' training used all {data.n_test:,} held-out rows of {data.name}: evaluate them on "
            "other rows, such as the held-out rows that the two parts of split_rows() share"
            f"{describe_person_matching(data)}"
        )
    return evaluation.means


def _unwrap_trained(agent: Any) -> Any:
    """Return the agent that `agent` holds or creates if it is a `Trained`, or else `agent`."""
    if not isinstance(agent, Trained):
        return agent
    return agent.agent() if is_factory(agent.agent) else agent.agent


def _add_trained_classes(data: Dataset, agents: Iterable[Any]) -> Dataset:
    """Return `data` with the further classes of those `agents` that know at least one of its classes."""
    classes = data_classes = Encoding.from_dataset(data).list_classes()
    for record in filter(None, map(get_training_record, agents)):
        trained_classes = record.encoding.list_classes()
        if find_respelled_class(data_classes, trained_classes):
            return data  # `find_conversion` refuses it.
        if not set(data_classes).isdisjoint(trained_classes):
            classes = list(dict.fromkeys(classes + trained_classes))
    if len(classes) == data.n_classes:
        return data
    extended = copy.copy(data)
    vars(extended)["classes"] = np.array(classes)
    return extended


def _convert_agent(seat: int, agent: Any, data: Dataset, label_names: np.ndarray | None) -> Any:
    """Return `agent`, or a wrapper that converts `data` for it. `label_names` overrides its record's."""
    encoding = trained = Encoding.from_dataset(data)
    model = agent
    if record := get_training_record(agent):
        if label_names is None:
            model, record = unwrap_agent(agent, record)
        trained = record.encoding
    else:
        check_input_units(seat, agent, data)
    if label_names is not None:
        trained = replace(trained, label_names=np.asarray(label_names))
    conversion = find_agent_conversion(seat, model, encoding, trained, must_learn=False)
    if conversion is None and model is agent:
        return agent
    converted = ConvertedAgent(model, conversion or Conversion())
    set_training_record(converted, record)
    return converted


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The evaluation of agents on a population. It does not modify the agents.

    The population excludes every row in an agent's `TrainingRecord`.
    Tables have shape (users, seats) and are computed on first access.

    Attributes:
        data: The `Dataset` or `Preferences` that defines the population.
        rules: The rules that define quality.
        agents: The agents by seat index.
        label_names: The label that the agents use for each true label, or None if not permuted.
        streamed_users: The rows of the users that arrived in the market. They are excluded even if they
            are held-out rows.
        rounds: The number of rounds played. If it is given and `data` has phases, the population is
            restricted to the phase of the last round.
    """

    data: Any
    rules: Any
    agents: dict[int, Any]
    label_names: np.ndarray | None
    streamed_users: Any = ()
    rounds: int | None = None

    @cached_property
    def users(self) -> np.ndarray:
        """The population, as row indices into the features or the preference matrix."""
        data = self.data
        if data.task == "recommendation":
            return np.arange(data.n_users)
        streamed_users = np.asarray(self.streamed_users, int)
        is_unseen = np.ones(len(data.targets), bool)
        is_unseen[: data.n_train] = False
        is_unseen[streamed_users] = False
        for record in set(filter(None, map(get_training_record, self.agents.values()))):
            is_unseen[record.find_used_rows(data)] = False
        last_user = streamed_users.max(initial=0)
        if data.ordered and self.rules.feedback == "iid" and last_user >= data.n_train:
            is_unseen[: last_user + 2] = False  # Each control row is adjacent to its user's row.
        if self.rounds is not None:
            test_rows = data.phases[data.get_phase_index(self.rounds - 1)].test
            is_unseen[: test_rows.start] = False
            is_unseen[test_rows.stop :] = False
        return np.flatnonzero(is_unseen)

    @cached_property
    def predictions(self) -> np.ndarray:
        """Each agent's prediction for each user. A recommender's prediction is its best item."""
        self._check_memory()
        methods: dict[str, Any] = {
            "recommendation": self._get_best_items,
            "generation": self._generate_outputs,
        }
        predict = methods.get(self.data.task, self._predict_users)
        return np.column_stack([predict(seat, agent) for seat, agent in self.agents.items()])

    @cached_property
    def qualities(self) -> np.ndarray:
        """The quality of each prediction."""
        if self.data.task == "recommendation":
            return self.data.matrix[self.users[:, None], self.predictions]
        if self.rules.scores_probabilities:
            self._check_memory()
            scores = [self._compute_proper_scores(seat, agent) for seat, agent in self.agents.items()]
            return np.column_stack(scores)
        predictions = self.predictions
        if self.label_names is not None:
            predictions = unpermute_labels(self.label_names, predictions)
        return Scorer(self.data, self.rules).score_predictions(
            self.users, predictions, list(self.agents), None
        )

    @property
    def means(self) -> np.ndarray:
        """Each agent's mean quality, or NaN if the population is empty."""
        return self.qualities.mean(0) if len(self.users) else np.full(len(self.agents), np.nan)

    def _check_memory(self) -> None:
        """Raise ValueError if the (users, seats) tables would exceed the memory limit."""
        agent_count = len(self.agents)
        user_count = len(self.users)
        description = f"{agent_count:,} agents' predictions for {user_count:,} users (see with_test_sample)"
        check_memory(description, 24 * agent_count * user_count)

    def _predict_users(self, seat: int, agent: Any, call_method: Any = call_predict_validated) -> np.ndarray:
        """Apply `call_method` to all users, on a copy of `agent` unless its prediction is pure."""
        if not has_pure_predict(agent, call_method is call_predict_proba):
            agent = clone_agent(agent, "to evaluate it, declare pure_predict")
        agent, data = bypass_transforms(seat, agent, self.data, self.users)
        return call_method(seat, agent, data.get_inputs(self.users), data.n_classes, None)

    def _generate_outputs(self, seat: int, agent: Any) -> np.ndarray:
        """Return the outputs of `agent` for all users, on a copy of it unless its prediction is pure."""
        if not has_pure_predict(agent):
            agent = clone_agent(agent, "to evaluate it, declare pure_predict")
        agent, data = bypass_transforms(seat, agent, self.data, self.users)
        return generate_in_batches(seat, agent, data, self.users, None)

    def _compute_proper_scores(self, seat: int, agent: Any) -> np.ndarray:
        """Return the Brier or log score of `agent` for each user."""
        user_count, n_classes = len(self.users), self.data.n_classes
        description = f"the probabilities of {n_classes:,} classes for {user_count:,} users"
        check_memory(f"{description} (see with_test_sample)", 16 * user_count * n_classes)
        labels = self.data.targets[self.users]
        if self.label_names is not None:
            labels = np.asarray(self.label_names)[labels]
        probabilities = self._predict_users(seat, agent, call_predict_proba)
        scores = np.empty(len(self.users))
        score_probabilities(self.rules.quality == "log", labels, probabilities, scores)
        return scores

    def _get_best_items(self, seat: int, agent: Any) -> list[int]:
        """Return `agent.best_item` for each user, or else `recommend` called on a copy of `agent`."""
        method = "best_item"
        if not declares_capability(agent, "best_item", "recommend"):
            method = "recommend"
            agent = clone_agent(agent, "to evaluate it, give it best_item")
        return [
            call_recommend(seat, agent, user, self.data.n_items, None, method) for user in self.users.tolist()
        ]
