"""An agent that sees the inputs through a transform."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from compete_env.agents.adapters.sklearn_copying import copy_estimator
from compete_env.agents.adapters.sklearn_fitting import is_estimator, is_fitted
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.factory import Trained, create_agent, instantiate_template
from compete_env.agents.labels import format_label
from compete_env.agents.protocols import (
    can_unlearn,
    declares_capability,
    format_seat_name,
    has_pure_predict,
    is_learner,
)
from compete_env.agents.provenance import TrainingRecord, get_training_record, set_training_record
from compete_env.data import Dataset, Task
from compete_env.data.arrays import is_sparse
from compete_env.data.transforms import Transform, TransformError, TransformState

_SHARED_ATTRIBUTES = "_template", "_prototype"  # Nothing modifies them.


class TransformedAgent(BuiltInAgent):
    """A predictor that receives the features which `transform` computes from the inputs.

    It lets an agent for numeric tables compete on raw inputs such as text, and lets each seat have its own
    features. The market is the same as one of `agent` on precomputed features, and a built-in learner still
    runs compiled. `predict_proba`, `pure_predict`, `patience` and `unlearn` are those of `agent`.

    A market and `evaluate` cache the features, so `transform` sees each row at most once in a process. All
    seats and runs share the cache if they have the same function, or the same method of the same object. It
    covers a data set, its subsets from `where`, `split_rows` and `with_test_sample`, and `Phases` of those,
    and it is freed with the data set or the transform. A direct call of the agent's methods takes raw inputs
    and uses no cache, so neither does a subclass, a custom wrapper or a member of `OneOf`.

    A row is computed when it is first needed, together with the rows of the next 512 rounds, in batches of
    up to 256. Held-out rows are computed only for a measure that needs them. `evolve` computes all rows at
    the start. Sparse features are made dense, unless all rows together would exceed 200 million cells.

    If `transform` raises an exception, or returns a wrong shape, a non-finite value or a frame with changed
    columns, the error names the seat, the row ID and the round. To find the row that caused an exception,
    the failed batch is passed again in halves.

    The agent tracks the scikit-learn estimators and torch modules that `transform` reaches through its
    object, variables, default arguments, attributes and containers of up to 64 elements. It also tracks a
    variable that holds a number, a string or an array, unless `transform` itself assigns it. If one of them
    changes, a new market computes new features, and an agent that has learned the old ones raises an error
    when it needs more. In-place edits of an array or of a tensor's `data` are not detected.

    Args:
        agent: Any template that `compete` accepts, or for `evolve` a firm such as `LogisticRegression()`. It
            is not modified. `TransformedAgent(Trained(agent), transform)` returns
            `Trained(TransformedAgent(agent, transform))`. The attribute `agent` is the inner agent in its
            current state of training, which also carries the record of its training rows.
        transform: A function from a batch of inputs to a matrix with one row of features for each input: an
            array, a frame, a tensor or a sparse matrix. It must give a row the same features in every
            batch. It is never copied, but it must be picklable for pickles and worker processes.

    Raises:
        TypeError: If `transform` is not callable.

    Example:
        >>> import compete_env as ce
        >>> data = ce.Dataset(["no", "yes, please"] * 20, ["short", "long"] * 20)
        >>> def count_characters(texts):
        ...     return [[len(text)] for text in texts]
        >>> result = ce.compete(data, [ce.TransformedAgent(ce.KNN(), count_characters)], seed=0)
        >>> data.classes[result.agents[0].predict(["ok", "of course not"])].tolist()
        ['short', 'long']
    """

    is_adapter = True

    def __new__(cls, agent: Any = None, transform: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(agent, Trained):
            return Trained(cls(agent.agent, transform, *args, **kwargs))
        return super().__new__(cls)

    def __init__(self, agent: Any, transform: Callable[[Any], Any]) -> None:
        self._transform = Transform(transform)
        self._template = self.agent = agent
        # The inner agent is created with the first features, whose number its `reset` needs.
        self._is_started = False
        self._pending_start: tuple[Any, Task, np.random.Generator] | None = None
        self._transform_state: TransformState | None = None  # of the features that the inner agent has seen
        self._takes_sparse = False
        self._is_trained = False
        if record := get_training_record(agent):
            set_training_record(self, replace(record, encoding=record.encoding.without_inputs()))

    @property
    def transform(self) -> Callable[[Any], Any]:
        """The function from inputs to features."""
        return self._transform.function

    @property
    def model(self) -> Any:
        """The inner agent, or the model that it adapts."""
        return self._inner.model if getattr(self._inner, "is_adapter", False) else self._inner

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard the inner agent. A new one is created when the first features have been computed.

        Args:
            task: The market's task. The inner agent gets a copy with the sizes of the features.
            rng: The generator that the inner agent gets.
        """
        self.agent, self._is_started, self._is_trained = self._template, False, False
        self._pending_start = self._template, task, rng
        self._transform_state = None

    def learn(self, X: Any, y: Any) -> None:
        """Train the inner agent on the features of new samples.

        Args:
            X: A batch of inputs, which is passed to `transform`.
            y: The target of each row.
        """
        features = self._compute_features(X)
        self._is_trained = True
        self.agent.learn(features, y)

    def predict(self, X: Any) -> Any:
        """Predict the target of each row from its features.

        Args:
            X: A batch of inputs, which is passed to `transform`.

        Returns:
            The inner agent's predictions.
        """
        features = self._compute_features(X)
        return self.agent.predict(features)

    @property
    def predict_proba(self) -> Callable[[Any], Any]:
        """The method `predict_proba(X)` for raw inputs, which exists only if the inner agent has it."""
        self._check_capability(hasattr(self._inner, "predict_proba"), "predict_proba")
        return self._predict_probabilities

    @property
    def unlearn(self) -> Callable[[Any, Any], Any]:
        """The method `unlearn(X, y)` for raw inputs, which exists only if the inner agent has it."""
        self._check_capability(can_unlearn(self._inner), "unlearn")
        return self._unlearn_samples

    @property
    def pure_predict(self) -> bool:
        """Whether the inner agent declares `pure_predict`."""
        return has_pure_predict(self._inner, for_probabilities=True)

    @property
    def patience(self) -> int:
        """The inner agent's `patience`, if it declares one."""
        self._check_capability(declares_capability(self._inner, "patience", "learn", "predict"), "patience")
        return self._inner.patience if self._is_started else 1

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_label(self._template)}, {self._transform.name})"

    @property
    def _label_suffix(self) -> str:
        """The text that follows the inner agent's name in a seat's label."""
        return f" on {self._transform.name}"

    @property
    def _identity_key(self) -> int:
        """A number by which labels tell apart transforms of equal name."""
        return hash(self._transform.key)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TransformedAgent":
        clone = memo[id(self)] = object.__new__(type(self))
        for name, value in vars(self).items():
            is_shared = name in _SHARED_ATTRIBUTES or value is self._template
            vars(clone)[name] = value if is_shared else copy.deepcopy(value, memo)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_prototype"}
        if self._transform_state:
            attributes["_transform_state"] = self._transform.export_state(self._transform_state)
        return attributes

    @cached_property
    def _prototype(self) -> Any:
        """An agent from the template, which has the capabilities of the inner agent before that exists."""
        is_agent = is_learner(self._template) and not isinstance(self._template, type)
        return self._template if is_agent else instantiate_template(self._template)

    @property
    def _inner(self) -> Any:
        return self.agent if self._is_started else self._prototype

    def _has_learned(self) -> bool:
        return self._is_trained

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        self._pending_start = Trained(self.agent), task, rng

    def _share_training_record(self, record: TrainingRecord | None) -> None:
        """Give the inner agent the rows of `record`, so that they are still known if it is taken out."""
        if self._is_started:
            inner_record = record and replace(record, encoding=record.encoding.without_inputs())
            set_training_record(self.agent, inner_record)

    def _accept_features(self, state: TransformState | None, seat: int) -> None:
        """Record that the inner agent of `seat` gets cached features of `state`.

        Raises:
            ValueError: If it has learned features of another state.
        """
        if state is None or state is self._transform_state:
            return
        if self._transform_state:
            try:
                self._transform.check_state(self._transform_state, state.columns)
            except TransformError as error:
                message = error.format_message("after the agent's training")
                raise ValueError(f"{format_seat_name(seat)}'s {message}") from None
        self._transform_state = state

    def _start_agent(
        self, width: int, takes_sparse: bool, seat: int = 0, data: Dataset | None = None
    ) -> None:
        """Create the inner agent if that is due.

        Args:
            width: The number of features.
            takes_sparse: Whether the features reach the agent as sparse matrices.
            seat: The seat's index, for error messages.
            data: The transformed data set, for `create_agent`.
        """
        if self._pending_start:
            template, task, rng = self._pending_start
            shape, dtype = ((width,), np.dtype(np.float32)) if takes_sparse else (None, None)
            task = replace(task, n_features=width, input_shape=shape, input_dtype=dtype)
            self.agent = create_agent(template, seat, task, rng, data)
        elif not self._is_started:  # outside a market, where a fitted estimator is there to be evaluated
            is_fitted_estimator = is_estimator(self._template) and is_fitted(self._template)
            self.agent = (
                copy_estimator(self._template)
                if is_fitted_estimator
                else instantiate_template(self._template)
            )
        else:
            return
        self._pending_start, self._is_started, self._takes_sparse = None, True, takes_sparse

    def _wrap_trained(
        self, model: Any, takes_sparse: bool, state: TransformState | None
    ) -> "TransformedAgent":
        """Return an agent with this transform and the trained inner `model`, as `evolve` exports it."""
        clone = type(self)(self._template, self.transform)
        clone.agent, clone._takes_sparse, clone._transform_state = model, takes_sparse, state
        clone._is_started = clone._is_trained = True
        return clone

    def _compute_features(self, X: Any) -> Any:
        """Return the features of `X` in the form that the inner agent takes, which then exists."""
        features, self._transform_state = self._transform.compute_features(X, self._transform_state)
        is_adapter = getattr(self._inner, "is_adapter", False)
        self._start_agent(features.shape[1], is_sparse(features) and is_adapter)
        return features.toarray() if is_sparse(features) and not self._takes_sparse else features

    def _predict_probabilities(self, X: Any) -> Any:
        features = self._compute_features(X)
        return self.agent.predict_proba(features)

    def _unlearn_samples(self, X: Any, y: Any) -> Any:
        features = self._compute_features(X)
        return self.agent.unlearn(features, y)

    def _check_capability(self, has_capability: bool, name: str) -> None:
        """Raise the AttributeError by which `hasattr` finds that the inner agent lacks the member `name`."""
        if not has_capability:
            raise AttributeError(f"{type(self.model).__name__} has no {name}")
