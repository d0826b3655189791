"""The data set from which a prediction market samples its users."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from compete_env._core.attributes import ReadOnlyAttributes
from compete_env._core.checks import check_float, check_int, check_option
from compete_env.data.alignment import align_rows, create_row_ids, get_index
from compete_env.data.arrays import (
    check_float32,
    concatenate_splits,
    convert_to_pandas,
    create_default_names,
    format_values,
    is_frame,
    make_read_only,
    to_list,
    validate_vector,
)
from compete_env.data.feature_cache import compute_all_features
from compete_env.data.identity import RowIdentity, RowOrigin
from compete_env.data.input_validation import merge_splits, validate_inputs
from compete_env.data.inputs import Inputs, NumericInputs
from compete_env.data.objects import copy_objects, validate_references
from compete_env.data.reporting import Summarized
from compete_env.data.splitting import select_first_part, split_train_test
from compete_env.data.task import Task
from compete_env.data.transforms import Transform, TransformError

PredictionTask = Literal["classification", "regression", "generation"]
TASKS = ("classification", "regression", "generation")
MAX_INFERRED_CLASSES = 20
TASK_HINT = 'pass task="classification" or task="regression"'


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of a data set's rows into named groups.

    Attributes:
        names: The group names.
        codes: For each row, an index into `names`. Held-out rows are last.
    """

    names: tuple[Any, ...]
    codes: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", make_read_only(np.array(self.codes, np.int64)))
        if self.codes.min(initial=0) < 0 or self.codes.max(initial=-1) >= len(self.names):
            raise ValueError(
                f"codes must be indices into the {len(self.names)} names, "
                f"got values from {self.codes.min()} to {self.codes.max()}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Grouping, (self.names, self.codes)

    @classmethod
    def from_values(cls, values: np.ndarray) -> Grouping:
        """Return the grouping with one group for each distinct element of `values`, in sorted order.

        :meta private:
        """
        names, codes = np.unique(values, return_inverse=True)
        return cls(tuple(names.tolist()), codes)

    def get_code(self, name: Any, by: str) -> int:
        """Return the index of the group `name` in `names`.

        Groups loaded from a table have string names, so 1 also matches "1", and vice versa.

        Args:
            name: The group name.
            by: The name of this grouping, for the error message.

        Raises:
            ValueError: If there is no such group.

        :meta private:
        """
        if name in self.names:
            return self.names.index(name)
        string_names = list(map(str, self.names))
        if str(name) not in string_names:
            raise ValueError(f"there is no group {name!r}: {by!r} has {format_values(self.names)}")
        return string_names.index(str(name))

    def take(self, rows: np.ndarray) -> Grouping:
        """Return the grouping of the row indices `rows`, with the same `names`.

        :meta private:
        """
        return Grouping(self.names, self.codes[rows])


class Phase(NamedTuple):
    """A range of rounds, and the rows of a data set that supply its users.

    Attributes:
        rounds: The round indices.
        train: The indices of the training rows.
        test: The indices of the held-out rows.
        source: The index of the first phase that has the same users.
    """

    rounds: range
    train: range
    test: range
    source: int = 0


def check_grouping(data_name: str, by: str | None, options: list[str]) -> None:
    """Raise ValueError unless `by` is None or in `options`, the groupings of the data `data_name`."""
    if by is not None and by not in options:
        raise ValueError(f"{data_name} has no grouping {by!r}; it has {', '.join(map(repr, options))}")


class Dataset(ReadOnlyAttributes, Summarized):
    """The users of a prediction market: their inputs and targets, in training rows and held-out rows.

    A market draws its users and seed sets from the training rows, and measures population quality on the
    held-out rows. The constructor validates and copies its arguments, and neither scales nor encodes the
    inputs. To encode, impute and scale a table, use `load`. The arrays, sizes and task of a data set are
    read-only.

    If `X` is a pandas frame, a pandas series in `y` or `groups` is aligned with it by index, and likewise
    within `test`. An index with other labels is rejected, and so is one that has another order and repeats a
    label. Pass `series.to_numpy()` to pair the rows by position.

    Args:
        X: The inputs, one for each row. A numeric table reaches agents as float32 arrays, so its values
            must be finite in float32. It is a two-dimensional array, a pandas, Polars or Arrow frame of
            numbers, or a sparse matrix of up to 200 million cells, which is made dense. Every other form
            is a raw input, and reaches agents as follows:

            - Strings and other objects arrive as a list.
            - An array of three or more dimensions keeps its row shape and dtype.
            - A frame with a non-numeric column arrives as a pandas frame.
            - A larger sparse matrix arrives as a float32 CSR matrix.

        y: The target of each row. For classification it is a string, a boolean or an integer, and for
            regression a number. For generation, `y` is a sequence of any objects, a frame whose rows become
            dicts, or None.
        test: The held-out rows, as an `(X, y)` pair. The columns of two frames are matched by name. By
            default, a random quarter of the rows is held out, which is the same in every call.
        groups: Partitions of the users by which results can be reported, as in `Result.specialization`.
            Pass a mapping from a name to one value for each row, or the names of columns of the frame `X`.
            With `test`, a mapping's value is a `(train, test)` pair, or one sequence with the held-out rows
            last. A numeric column that is named here remains a feature, and any other column is removed
            from the inputs. To keep such a column, pass it in a mapping: `{"city": X["city"]}`.
        task: "classification", "regression" or "generation". By default, one of the first two is inferred
            from `y`. It is required for whole numbers that could be labels or quantities: up to 20 distinct
            ones stored as floats, or more than 20 distinct integers that are not 0, 1, 2 and so on.
        ordered: Whether users arrive in row order. Without `test`, the last quarter is then held out.
        classes: All class labels in the order of their indices, including any that do not occur in `y`. The
            default is the sorted labels of `y`.
        feature_names: One name for each column of a numeric table. The default is a frame's column names,
            or else "x0", "x1" and so on.
        name: The name that summaries and results show.

    Attributes:
        features: The inputs of all rows, with the `n_train` training rows first. For a numeric table, it is
            a float32 array of shape `(n_rows, n_features)`. Raw inputs keep their form, and objects are in
            a one-dimensional array.
        targets: The targets of all rows, in the order of `features`. They are int64 indices into `classes`
            for classification, float32 for regression, and objects for generation.
        row_ids: The identifier of each row in the source, in the order of `features`. It is the row's label
            in the index of a pandas frame, or else its position among the source's data rows. With `test`,
            the held-out positions follow the training ones.
        n_train: The number of training rows.
        has_raw_inputs: Whether the inputs are anything other than a dense numeric table.
        notes: The sentences in `summary` that describe what loading dropped, imputed or assumed.
        units: The inverse of the scaling by `load`, or None if it did not scale a table. It is an array with
            a column for each feature and a last column for the target, such that an original value equals
            `units[0] + units[1] * scaled_value`.

    Raises:
        ValueError: If an argument has the wrong shape or type or has a missing value, or if the task cannot
            be inferred from `y`.

    Note:
        `task`, `ordered`, `classes`, `feature_names`, `name` and `groups` are attributes too. `classes` is
        an array, or None unless the task is classification. `groups` is a dict that maps each name to an
        object like the result of `grouping`.

    Example:
        >>> import compete_env as ce
        >>> import numpy as np
        >>> X = np.random.default_rng(0).random((200, 3))
        >>> data = ce.Dataset(X, np.where(X[:, 0] > 0.5, "high", "low"))
        >>> data.X.shape, data.X_test.shape
        ((150, 3), (50, 3))
        >>> data.classes.tolist()
        ['high', 'low']
    """

    default_grouping = "class"
    _read_only_attributes = (
        *("features", "has_raw_inputs", "targets", "row_ids"),
        *("classes", "n_train", "task", "ordered"),
    )
    features: Any
    has_raw_inputs: bool
    targets: np.ndarray
    row_ids: np.ndarray
    classes: Any
    n_train: int
    task: PredictionTask
    ordered: bool
    units: np.ndarray | None = None
    _inputs: Inputs
    _identity: RowIdentity
    _split_keys: np.ndarray | None = None  # For each row, a hash of its value in the `split_by` column.

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        test: Any = None,
        groups: Any = None,
        task: PredictionTask | None = None,
        ordered: bool = False,
        classes: Any = None,
        feature_names: Sequence[str] | None = None,
        name: str = "data",
    ) -> None:
        check_option("ordered", ordered, (False, True))
        if test is not None and not (isinstance(test, tuple | list) and len(test) == 2):
            raise ValueError(f"test must be a pair (X_test, y_test), got {type(test).__name__}")
        input_splits = [X] if test is None else [X, test[0]]
        indexes = [get_index(split) for split in input_splits]
        input_splits = list(map(convert_to_pandas, input_splits))
        label_splits = list(map(align_rows, ("y", "y_test"), [y] if test is None else [y, test[1]], indexes))

        if not isinstance(groups, Mapping):
            input_splits, groups = _extract_group_columns(input_splits, to_list(groups))
        parts, feature_names = validate_inputs(input_splits, feature_names)
        split_sizes = list(map(len, parts))
        row_ids = create_row_ids(indexes, split_sizes)
        if y is None and task != "generation":
            raise ValueError(f'y can be None only with task="generation", got task={task!r}')
        validate_targets = validate_references if task == "generation" else validate_vector
        labels = concatenate_splits(
            "y", list(map(validate_targets, ("y", "y_test"), label_splits, split_sizes))
        )
        if task is None:
            task = _infer_task(labels, classes)
        if task == "regression" and labels.dtype.kind == "f":
            check_float32("y", labels)

        if test is None:
            row_order, n_train = split_train_test(split_sizes[0], ordered)
        else:
            row_order = np.arange(len(labels))
            n_train = split_sizes[0]
        groupings = {
            str(key): _create_grouping(key, values, split_sizes, indexes).take(row_order)
            for key, values in groups.items()
        }
        self._set_attributes(
            inputs=merge_splits(parts, row_order),
            labels=labels[row_order],
            n_train=n_train,
            task=task,
            feature_names=feature_names,
            name=name,
            classes=classes,
            groups=groupings,
            ordered=ordered,
            row_ids=row_ids[row_order],
        )

    @classmethod
    def _from_arrays(cls, *args: Any, **kwargs: Any) -> Self:
        """Create a data set from preprocessed arrays without copying. Arguments go to `_set_attributes`."""
        data = cls.__new__(cls)
        data._set_attributes(*args, **kwargs)
        return data

    def _set_attributes(
        self,
        inputs: Inputs,
        labels: np.ndarray,
        n_train: int,
        task: PredictionTask,
        feature_names: Sequence[str],
        name: str,
        classes: Any = None,
        groups: Mapping[str, Grouping] | None = None,
        ordered: bool = False,
        notes: Sequence[str] = (),
        row_ids: np.ndarray | None = None,
        origin: RowOrigin | None = None,
    ) -> None:
        """Encode `labels` as targets and set all attributes, taking ownership of `labels` and `row_ids`.

        `row_ids` defaults to the row indices. `origin` is required if `inputs` have been scaled.
        """
        check_option("task", task, TASKS)
        if task == "classification":
            classes, targets = _encode_labels(labels, classes)
        elif classes is not None:
            raise ValueError(f"classes must be None when task={task!r}, got classes={classes!r:.80}")
        elif task == "generation":
            targets = labels
        elif labels.dtype.kind == "U":
            raise ValueError(f"y must be numeric when task='regression', got the string {labels[0].item()!r}")
        else:
            targets = labels.astype(np.float32)
        row_indices = np.arange(len(targets))
        row_ids = make_read_only(row_indices if row_ids is None else row_ids)
        self._identity = RowIdentity((origin or RowOrigin(row_ids, inputs, feature_names),), row_indices)
        self._set_inputs(inputs)
        vars(self).update(
            row_ids=row_ids,
            targets=make_read_only(targets),
            classes=classes,
            n_train=int(n_train),
            task=task,
            ordered=bool(ordered),
        )
        self.name = name
        self.feature_names = list(feature_names)
        self.groups: dict[str, Grouping] = dict(groups or {})
        self.notes = tuple(notes)

    def _set_inputs(self, inputs: Inputs) -> None:
        """Store `inputs`, and the attributes that depend on them and are read in every round."""
        has_raw_inputs = not isinstance(inputs, NumericInputs)
        vars(self).update(_inputs=inputs, features=inputs.get_view(), has_raw_inputs=has_raw_inputs)

    def _set_features(self, features: Inputs) -> None:
        """Replace the inputs with `features`, which a transform has computed from them."""
        self._set_inputs(features)
        self.feature_names = [] if self.has_raw_inputs else create_default_names(self.n_features)
        units = self.units if self.task == "regression" else None  # Only the target's units still apply.
        if units is not None:
            units = np.column_stack([np.tile([[0], [1]], len(self.feature_names)), units[:, -1]])
        self.units = units

    def __getstate__(self) -> dict[str, Any]:
        # An origin omits its inputs from a pickle, because the pickles of trained agents contain it too.
        origin_inputs = [origin.inputs for origin in self._identity.origins]
        return vars(self) | {"features": None, "_origin_inputs": origin_inputs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for origin, inputs in zip(state["_identity"].origins, state.pop("_origin_inputs")):
            origin.inputs = inputs
        self.__dict__.update(
            {
                key: make_read_only(value) if isinstance(value, np.ndarray) else value
                for key, value in state.items()
            }
        )
        self._set_inputs(self._inputs)

    @property
    def n_features(self) -> int:
        """The number of values in one row's input, which is 0 for strings and other objects."""
        return self._inputs.feature_count

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one row's raw input, which is `()` for an object, or None for a numeric table."""
        return self._inputs.row_shape if self.has_raw_inputs else None

    @property
    def row_nbytes(self) -> int:
        """The approximate number of bytes of one row's input.

        :meta private:
        """
        return self._inputs.row_nbytes

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 unless the task is classification."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_test(self) -> int:
        """The number of held-out rows."""
        return len(self.targets) - self.n_train

    @property
    def X(self) -> Any:
        """The inputs of the training rows, in the form of a batch that an agent receives."""
        return self._inputs.get_range(slice(self.n_train))

    @property
    def y(self) -> np.ndarray:
        """The targets of the training rows, which for classification are indices into `classes`."""
        return self.targets[: self.n_train]

    @property
    def X_test(self) -> Any:
        """The inputs of the held-out rows, in the form of a batch that an agent receives."""
        return self._inputs.get_range(slice(self.n_train, None))

    @property
    def y_test(self) -> np.ndarray:
        """The targets of the held-out rows, which for classification are indices into `classes`."""
        return self.targets[self.n_train :]

    @property
    def phases(self) -> tuple[Phase, ...]:
        """A single unbounded phase that covers all rows. `Phases` overrides this.

        :meta private:
        """
        test_rows = range(self.n_train, len(self.targets))
        return (Phase(rounds=range(2**62), train=range(self.n_train), test=test_rows),)

    @property
    def people(self) -> np.ndarray:
        """For each row, the index of the same person's first row, which differs only in `Phases`."""
        return np.arange(len(self.targets))

    @property
    def _sample_rows(self) -> Any:
        """An index of `features` that selects typical rows which are cheap to read."""
        return slice(None)

    def create_task(self, rounds: int, n_agents: int = 1, seed_size: int = 0) -> Task:
        """Return the `Task` of a seat with `seed_size` seed rows in a market on this data set.

        :meta private:
        """
        sizes = rounds, n_agents, seed_size, self.n_features, self.n_classes
        input_dtype = self._inputs.dtype if self.has_raw_inputs else None
        return Task(self.task, *sizes, input_shape=self.input_shape, input_dtype=input_dtype)

    def get_inputs(self, indices: Any) -> Any:
        """Return a copy of the inputs of the rows `indices`, as `predict` and `learn` take them.

        :meta private:
        """
        return self._inputs.take(indices) if self.has_raw_inputs else self.features.take(indices, 0)

    def get_targets(self, indices: Any) -> Any:
        """Return a copy of the true targets of the rows `indices`: an array, or for generation a list.

        :meta private:
        """
        targets = self.targets.take(indices)
        return copy_objects(targets) if self.task == "generation" else targets

    def get_samples(self, indices: Any, targets: np.ndarray) -> tuple[Any, Any]:
        """Return X and y for `learn`: the inputs of the rows `indices`, and a copy of `targets`.

        :meta private:
        """
        y = copy_objects(targets) if self.task == "generation" else targets.astype(self.targets.dtype)
        return self.get_inputs(indices), y

    def get_phase_index(self, t: int) -> int:
        """Return the index of the phase that contains round `t`.

        :meta private:
        """
        return sum(phase.rounds.start <= t for phase in self.phases[1:])

    def grouping(self, by: str | None = None) -> Grouping:
        """Return a partition of all rows into named groups.

        Args:
            by: A key of `groups`, or "class". None means "class", which groups the rows by their class for
                classification, by the quartile of their target for regression, and into the single group
                "all" for generation.

        Returns:
            An object with the attributes `names`, a tuple of the group names, and `codes`, an array with an
            index into `names` for each row. The group of a row is therefore `names[codes[row]]`.

        Raises:
            ValueError: If there is no such grouping, or it does not cover all rows.
        """
        if by in self.groups:
            if np.shape(getattr(self.groups[by], "codes", ())) != self.targets.shape:
                raise ValueError(f"the group {by!r} must cover all the rows: pass it to Dataset as groups=")
            return self.groups[by]
        check_grouping(self.name, by, [self.default_grouping, *self.groups])
        if self.n_classes:
            return Grouping(tuple(self.classes.tolist()), self.targets)
        if self.task == "generation":
            return Grouping(("all",), np.zeros(len(self.targets), np.int64))
        edges = np.unique(np.quantile(self.targets, np.linspace(0, 1, 5)))
        if len(edges) == 1:
            edges = np.repeat(edges, 2)
        names = tuple(f"{low:.3g} to {high:.3g}" for low, high in pairwise(edges))
        return Grouping(names, np.searchsorted(edges[1:-1], self.targets))

    def with_test_sample(self, n: int, seed: int = 0) -> Self:
        """Return this data set with a random sample of its held-out rows.

        Use it when agents are too slow to be measured on all held-out rows.

        Args:
            n: The maximum number of held-out rows, at least 1. In `Phases`, it applies to each phase.
            seed: The seed of the sample.

        Returns:
            A data set with the same training rows, and the sampled held-out rows in their original order.

        Raises:
            ValueError: If `n` is not a positive integer.
        """
        if check_int("n", n, minimum=1) >= self.n_test:
            return self
        rows = [np.arange(self.n_train)]
        for phase in self.phases:
            offsets = np.random.default_rng(seed).permutation(len(phase.test))[:n]
            rows.append(phase.test.start + np.sort(offsets))
        return self._select_rows(np.concatenate(rows), type(self))

    def where(self, by: str, values: Any) -> Dataset:
        """Return the subset of the users who belong to one or more groups.

        Args:
            by: The grouping: "class", or a key of `groups`.
            values: The name of a group, or an iterable of names.

        Returns:
            A data set with the training rows and held-out rows of those groups. It has the same features,
            scaling and classes as this one, including classes that no longer occur.

        Raises:
            ValueError: If a group does not exist, or the subset has no training rows or no held-out rows.

        Example:
            >>> import compete_env as ce
            >>> subset = ce.load("digits").where("class", [0, 1])
            >>> sorted(set(subset.y.tolist())), subset.n_classes
            ([0, 1], 10)
        """
        grouping = self.grouping(by)
        group_names = to_list(values)
        selected_codes = [grouping.get_code(name, by) for name in group_names]
        rows = np.flatnonzero(np.isin(grouping.codes, selected_codes))
        data = self._select_rows(rows, Dataset)
        data.name = f"{self.name} ({by} {', '.join(map(str, group_names))})"
        if not (data.n_train and data.n_test):
            raise ValueError(f"{data.name} has no {'held-out' if data.n_train else 'training'} rows")
        return data

    def split_rows(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """Divide the training rows between two data sets with the same encoding and held-out rows.

        Use it to train an agent on one part, and let it compete as `Trained` on the other. Rows with the
        same value in the `split_by` column of `load` stay together. Ordered data is cut in row order.

        Args:
            fraction: The fraction of the training rows that the first data set gets, between 0 and 1.
            seed: The seed of the random division.

        Returns:
            The data set with `fraction` of the training rows, and the data set with the others.

        Raises:
            ValueError: If either data set would have no training rows.

        Example:
            >>> import compete_env as ce
            >>> past, present = ce.load("digits").split_rows(0.25)
            >>> past.n_train, present.n_train, past.n_test, present.n_test
            (337, 1011, 449, 449)
        """
        row_count = check_float("fraction", fraction, 0, 1) * self.n_train
        rng = np.random.default_rng(check_int("seed", seed))
        keys = (self.people if self._split_keys is None else self._split_keys)[: self.n_train]
        if not 0 < round(row_count) < self.n_train or (keys == keys[0]).all():
            raise ValueError(
                f"fraction={fraction!r} leaves one part without training rows: {self.name} has "
                f"{self.n_train:,}, of {len(np.unique(keys)):,} different users"
            )
        is_first = select_first_part(keys, row_count, None if self.ordered else rng)
        test_rows = np.arange(self.n_train, len(self.targets))
        first, second = (
            self._select_rows(np.append(np.flatnonzero(mask), test_rows), type(self))
            for mask in (is_first, ~is_first)
        )
        first.name = f"{self.name} (part 1)"
        second.name = f"{self.name} (part 2)"
        return first, second

    def transform_inputs(self, transform: Callable[[Any], Any]) -> Self:
        """Return a data set with the same rows, whose inputs are the features that `transform` computes.

        The environments and the built-in learners require numeric features. This method computes them for
        all rows at once, and neither reads nor fills the cache of `TransformedAgent`.

        Args:
            transform: A function from a batch of inputs to a matrix with one row of features for each
                input. It gets every row once, so it must give a row the same features in every batch.

        Returns:
            A data set with the new features, and the same targets, groups, phases, row IDs and held-out
            split.

        Raises:
            ValueError: If `transform` raises an exception, or returns anything but a finite matrix.

        Example:
            >>> import compete_env as ce
            >>> texts = ce.Dataset(["yes", "no", "yes, please", "no, thanks"], [1, 0, 1, 0])
            >>> texts.transform_inputs(lambda batch: [[len(text)] for text in batch]).features.shape
            (4, 1)
        """
        try:
            features = compute_all_features(self._inputs, Transform(transform))
        except TransformError as error:
            location = f"for row ID {self.row_ids[error.args[1], None].item()!r}"
            raise ValueError(error.format_message(location)) from error.__cause__
        data = copy.copy(self)
        data._set_features(features)
        data.groups = dict(self.groups)
        return data

    def _select_rows(self, rows: np.ndarray, result_class: type[Any], n_train: int | None = None) -> Any:
        """Return an instance of `result_class` with the rows `rows`, the first `n_train` for training.

        By default each row stays on its side of the split, so the training rows must come first in `rows`.
        """
        if n_train is None:
            n_train = int(np.count_nonzero(rows < self.n_train))
        data = object.__new__(result_class)
        vars(data).update(vars(self), n_train=n_train, _identity=self._identity.take(rows))
        data._set_inputs(self._inputs.create_subset(rows))
        for name in ("targets", "row_ids", "_split_keys"):
            if (values := getattr(self, name)) is not None:
                vars(data)[name] = make_read_only(values[rows])
        data.groups = {name: grouping.take(rows) for name, grouping in self.groups.items()}
        return data

    def summary(self) -> str:
        """Describe the data set. A notebook displays this text for a data set automatically.

        Returns:
            Lines of text with the dimensions, the task, the groupings and what loading did to each column.
        """
        task: str = self.task
        if self.classes is not None:
            task += f", {self.n_classes:,} classes: {format_values(self.classes.tolist())}"
        rows = f"{len(self.targets):,} rows ({self.n_train:,} for training, {self.n_test:,} held out)"
        lines = [f"{self.name}: {rows}, {self._inputs.describe()}", f"Task: {task}"]
        if self.ordered:
            lines.append("Users come in row order")
        lines += [f"Groups by {name!r}: {format_values(group.names)}" for name, group in self.groups.items()]
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        classes = f", n_classes={self.n_classes}" if self.n_classes else ""
        groups = f", groups={list(self.groups)}" if self.groups else ""
        ordered = ", ordered" if self.ordered else ""
        inputs = self._inputs.describe() if self.has_raw_inputs else f"n_features={self.n_features}"
        return (
            f"<Dataset {self.name!r}: {self.task}, n_train={self.n_train}, n_test={self.n_test}, "
            f"{inputs}{classes}{groups}{ordered}>"
        )


def _infer_task(labels: np.ndarray, classes: Any) -> PredictionTask:
    """Infer the task from `labels` and `classes`, and raise ValueError if it is ambiguous."""
    if classes is not None or labels.dtype.kind in "bU":
        return "classification"
    values = np.unique(labels)
    if labels.dtype.kind == "f":
        if len(values) > MAX_INFERRED_CLASSES or (values % 1).any():
            return "regression"
        raise ValueError(
            f"y contains floats that could be labels ({format_values(values.tolist())}): {TASK_HINT}"
        )
    if len(values) <= MAX_INFERRED_CLASSES or np.array_equal(values, np.arange(len(values))):
        return "classification"
    raise ValueError(
        f"y contains {len(values):,} distinct integers, which could be labels or quantities: {TASK_HINT}"
    )


def _encode_labels(labels: np.ndarray, declared_classes: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes (`declared_classes`, or else the sorted labels) and each label's class index."""
    distinct_labels = set(labels.tolist())
    class_values = sorted(distinct_labels) if declared_classes is None else declared_classes
    classes = validate_vector("classes", class_values).copy()
    if len(classes) < 2:
        raise ValueError(
            "classification needs at least two classes, but there is only one class: "
            f"{format_values(classes.tolist())} (classes= declares labels that do not occur in y)"
        )
    code_by_label = {label: code for code, label in enumerate(classes.tolist())}
    if len(code_by_label) < len(classes):
        raise ValueError(f"classes must be unique, got {format_values(classes.tolist())}")
    if unknown_labels := sorted(distinct_labels - code_by_label.keys()):
        raise ValueError(f"y has labels that are not in classes: {format_values(unknown_labels)}")
    codes = np.fromiter(map(code_by_label.get, labels.tolist()), np.int64, len(labels))
    return make_read_only(classes), codes


def _extract_group_columns(frames: list[Any], names: list[Any]) -> tuple[list[Any], dict[Any, Any]]:
    """Return `frames` without the non-numeric columns in `names`, and the values of all those columns."""
    if not names:
        return frames, {}
    if not all(is_frame(frame) for frame in frames):
        raise ValueError(
            f"groups can name columns only of a frame, got groups={names!r:.80}: "
            "with arrays, pass groups={name: values}"
        )
    for frame in frames:
        for name in names:
            if not isinstance(name, str | int) or list(frame.columns).count(name) != 1:
                raise ValueError(
                    f"group {name!r} must name one of the columns: {format_values(list(frame.columns))}"
                )
    non_numeric_columns = [name for name in names if frames[0][name].dtype.kind not in "biuf"]
    group_values = {name: tuple(frame[name] for frame in frames) for name in names}
    return [frame.drop(columns=non_numeric_columns) for frame in frames], group_values


def _create_grouping(name: Any, values: Any, split_sizes: list[int], indexes: list[Any]) -> Grouping:
    """Create the grouping `name` from `values`: one vector for each split, or one for all rows.

    A pandas vector is aligned with `indexes`, which has each split's pandas index or None.
    """
    parameter = f"group {name!r}"
    if isinstance(values, tuple | list) and len(values) == len(split_sizes) and np.ndim(values[0]) > 0:
        splits = [
            validate_vector(parameter, align_rows(parameter, split, index), size)
            for split, size, index in zip(values, split_sizes, indexes)
        ]
        return Grouping.from_values(concatenate_splits(parameter, splits))
    if len(split_sizes) > 1:
        parameter += " (training rows, then test rows)"
    if all(index is not None for index in indexes):
        values = align_rows(parameter, values, indexes[0].append(indexes[1:]))
    return Grouping.from_values(validate_vector(parameter, values, sum(split_sizes)))
