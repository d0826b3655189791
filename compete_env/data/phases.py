"""Distribution shift: a data set whose user distribution changes at given rounds."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from compete_env._core.checks import check_int, check_memory
from compete_env.data.arrays import are_default_names, format_values, make_read_only
from compete_env.data.dataset import Dataset, Grouping, Phase
from compete_env.data.identity import RowIdentity
from compete_env.data.inputs import Inputs, NumericInputs, Superset
from compete_env.data.loading import resolve_data


class Phases(Dataset):
    """A population that shifts: a sequence of data sets, each of which supplies the users for some rounds.

    It is accepted wherever a `Dataset` is, and has the same attributes and methods. Its rows are the
    training rows of all phases, followed by their held-out rows. It has the grouping "phase", numbered from
    0, and every grouping that all phases have. Tables that were loaded separately are converted to the scale
    of the first phase, so that a shift in a feature's level is preserved.

    A market on `Phases` follows these rules:

    - By default, a competition or an episode lasts for the rounds of all phases.
    - Initial seed sets come from the first phase. An entrant's seed set, and the rows of the control
      `feedback="iid"`, come from the current phase.
    - `Result.history` and the result's held-out measures use the phase that the last user came from.
      Specialization by "phase" and `evaluate` use the held-out rows of all phases.
    - Each phase has its own rows, but a person who occurs in several phases is recognized, and therefore
      keeps their seat under `switching_cost`. A custom `choice` object that remembers persons should
      identify them by `data.people[user]`.
    - Unless `replace=True`, no person is drawn twice as a user, a seed row or a control row. A phase draws
      from the persons whom earlier phases have left. If that would leave a phase too few users, the smaller
      data sets draw first. A phase with more rounds than users requires `replace=True`.
    - A person is held out in all phases or in none. If separately built data sets disagree, the first phase
      that contains the person decides.

    Args:
        phases: The `(data, rounds)` pair of each phase, where `data` is a `Dataset` or the name of one, and
            `rounds` is at least 1. The data sets must have the same task, features, classes and `ordered`.

    Raises:
        ValueError: If `phases` is malformed, the data sets are incompatible, or a phase is left without
            training rows or held-out rows.
        TypeError: If a phase's data is `Preferences`, another `Phases` or not a data set.

    Example:
        >>> import compete_env as ce
        >>> digits = ce.load("digits")
        >>> shifting = ce.Phases([(digits.where("class", [0, 1, 2]), 100), (digits, 200)])
        >>> len(ce.compete(shifting, [ce.KNN()] * 2, seed=0).winners)
        300
    """

    def __init__(self, phases: Iterable[tuple[Dataset | str, int]]) -> None:
        datasets, self._round_counts = _validate_phases(phases)
        check_memory("the phases", 2 * sum(len(data.targets) * data.row_nbytes for data in datasets))
        datasets, person_keys = _align_splits(datasets)
        first = datasets[0]
        self._source_indices = [
            next(index for index, other in enumerate(person_keys) if np.array_equal(keys, other))
            for keys in person_keys
        ]
        inputs, targets = zip(*(_convert_units(data, reference=first) for data in datasets))
        labels = _concatenate_by_split(targets, datasets)
        groups = {
            name: _merge_groupings(name, datasets)
            for name in first.groups
            if all(name in data.groups for data in datasets)
        }
        phase_indices = [np.full(len(data.targets), index) for index, data in enumerate(datasets)]
        groups["phase"] = Grouping.from_values(_concatenate_by_split(phase_indices, datasets))
        notes = [
            f"Phase {index}: {round_count:,} rounds of {data.name}"
            for index, (data, round_count) in enumerate(zip(datasets, self._round_counts))
        ]
        self._set_attributes(
            inputs=_concatenate_inputs(inputs, datasets),
            labels=first.classes[labels] if first.n_classes else labels,
            n_train=sum(data.n_train for data in datasets),
            task=first.task,
            feature_names=first.feature_names,
            name=" then ".join(data.name for data in datasets),
            classes=first.classes,
            groups=groups,
            ordered=first.ordered,
            notes=notes,
            row_ids=_concatenate_row_ids(datasets),
        )
        self.units = first.units
        identity = RowIdentity.concatenate([data._identity for data in datasets])
        self._identity = identity.take(_concatenate_by_split(_list_row_indices(datasets), datasets))
        self._person_keys = _concatenate_by_split(person_keys, datasets)
        if split_keys := _get_split_keys(datasets):
            self._split_keys = _concatenate_by_split(split_keys, datasets)
        self._update_phase_ranges()

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The round range and the row ranges of each phase.

        :meta private:
        """
        return self._phases

    @property
    def people(self) -> np.ndarray:
        """For each row, the index of the same person's first row in any phase."""
        return self._user_indices

    def _select_rows(self, rows: np.ndarray, result_class: type[Any], n_train: int | None = None) -> Any:
        data = super()._select_rows(rows, result_class, n_train)
        if isinstance(data, Phases):
            data._person_keys = self._person_keys[rows]
            data._update_phase_ranges()
        return data

    def _update_phase_ranges(self) -> None:
        """Recompute `people`, and `phases` from the "phase" grouping."""
        self._user_indices = make_read_only(_find_first_occurrences(self._person_keys))
        codes = self.groups["phase"].codes
        phase_indices = np.arange(len(self._round_counts) + 1)
        round_bounds = np.cumsum([0, *self._round_counts])
        train_bounds = codes[: self.n_train].searchsorted(phase_indices)
        test_bounds = self.n_train + codes[self.n_train :].searchsorted(phase_indices)
        round_ranges, train_ranges, test_ranges = (
            [range(start, stop) for start, stop in pairwise(bounds.tolist())]
            for bounds in (round_bounds, train_bounds, test_bounds)
        )
        self._phases = tuple(map(Phase, round_ranges, train_ranges, test_ranges, self._source_indices))
        if not all(train_ranges):
            raise ValueError(f"a phase of {self.name} has no training rows left: split its data set instead")


def _validate_phases(phases: Any) -> tuple[list[Dataset], list[int]]:
    """Validate the `(data, rounds)` pairs in `phases`, and return the data sets and the round counts."""
    pairs = list(phases) if isinstance(phases, Iterable) else []
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"phases must be a non-empty list of pairs (data, rounds), got {phases!r:.80}")
    datasets: list[Any] = [resolve_data(data) for data, _ in pairs]
    for index, data in enumerate(datasets):
        if not isinstance(data, Dataset) or isinstance(data, Phases):
            raise TypeError(f"phase {index} must be a plain Dataset, got {type(data).__name__}")
        if mismatch := _find_mismatch(datasets[0], data):
            raise ValueError(f"phases 0 and {index} differ in their {mismatch}")
    round_counts = [
        check_int(f"phase {index}'s rounds", rounds, minimum=1) for index, (_, rounds) in enumerate(pairs)
    ]
    return datasets, round_counts


def _find_mismatch(first: Dataset, other: Dataset) -> str | None:
    """Describe the first incompatibility between `first` and `other`, or return None if there is none."""
    hint = "Select the phases from one data set with where()"
    if first.task != other.task:
        return f"tasks: {first.task} and {other.task}"
    if type(first._inputs) is not type(other._inputs) or first._inputs.form != other._inputs.form:
        return f"inputs: {first._inputs.describe()} and {other._inputs.describe()}. {hint}"
    if first.n_features != other.n_features:
        return f"number of features: {first.n_features:,} and {other.n_features:,}. {hint}"
    if not (are_default_names(first.feature_names) or are_default_names(other.feature_names)):
        for name, other_name in zip(first.feature_names, other.feature_names):
            if name != other_name:
                return f"features: {name!r} and {other_name!r}. {hint}"
    if first.n_classes and first.classes.tolist() != other.classes.tolist():
        classes = " against ".join(format_values(data.classes.tolist()) for data in (first, other))
        return f"classes: {classes}. {hint}, or pass the same classes= to each"
    if first.ordered != other.ordered:
        return f"order: ordered={first.ordered} and ordered={other.ordered}. Use one value for all phases"
    return None


def _align_splits(datasets: list[Dataset]) -> tuple[list[Dataset], list[np.ndarray]]:
    """Move each person to the side of the held-out split on which they first occur in `datasets`.

    Returns:
        The data sets, and for each of them a key for each row that identifies its person.

    Raises:
        ValueError: If that leaves a data set without training rows or without held-out rows.
    """
    person_keys = RowIdentity.concatenate([data._identity for data in datasets]).compute_person_keys()
    split_keys = np.concatenate(_get_split_keys(datasets) or [person_keys])
    was_held_out = np.concatenate([np.arange(len(data.targets)) >= data.n_train for data in datasets])
    is_held_out = was_held_out[_find_first_occurrences(split_keys)]
    aligned_datasets, aligned_keys = [], []
    for index, (data, rows) in enumerate(zip(datasets, _list_row_indices(datasets))):
        n_train = int(np.count_nonzero(~is_held_out[rows]))
        if not 0 < n_train < len(rows):
            side = "held-out" if n_train else "training"
            raise ValueError(
                f"all {side} rows of phase {index} are on the other side of the split in an earlier phase: "
                "select the phases from one data set with where() or split_rows()"
            )
        row_order = np.argsort(is_held_out[rows], kind="stable")
        is_unchanged = np.array_equal(is_held_out[rows], was_held_out[rows])
        aligned_datasets.append(data if is_unchanged else data._select_rows(row_order, Dataset, n_train))
        aligned_keys.append(person_keys[rows][row_order])
    return aligned_datasets, aligned_keys


def _find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each element of `keys`, the index of the first element that equals it."""
    _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[codes]


def _get_split_keys(datasets: list[Dataset]) -> list[np.ndarray]:
    """Return the `split_by` keys of each of `datasets`, or an empty list unless all have them."""
    keys = [data._split_keys for data in datasets if data._split_keys is not None]
    return keys if len(keys) == len(datasets) else []


def _list_row_indices(datasets: list[Dataset]) -> list[np.ndarray]:
    """Return the indices of each data set's rows in the plain concatenation of `datasets`."""
    stops = np.cumsum([len(data.targets) for data in datasets])
    return np.split(np.arange(stops[-1]), stops[:-1])


def _concatenate_row_ids(datasets: list[Dataset]) -> np.ndarray:
    """Concatenate the `row_ids` of `datasets` by split, as objects if their types differ."""
    row_ids = [data.row_ids for data in datasets]
    if len({ids.dtype.kind for ids in row_ids}) > 1:
        row_ids = [ids.astype(object) for ids in row_ids]
    return _concatenate_by_split(row_ids, datasets)


def _convert_units(data: Dataset, reference: Dataset) -> tuple[Inputs, np.ndarray]:
    """Return the inputs and targets of `data`, rescaled to the units of `reference`.

    `load` scales each table independently, which would cancel a shift in level between two tables.
    """
    if reference.units is None or data.units is None or np.array_equal(reference.units, data.units):
        return data._inputs, data.targets
    scale = data.units[1] / reference.units[1]
    shift = (data.units[0] - reference.units[0]) / reference.units[1]
    inputs = data._inputs
    if not data.has_raw_inputs:
        inputs = NumericInputs((data.features * scale[:-1] + shift[:-1]).astype(np.float32))
    targets = data.targets if data.n_classes else data.targets * scale[-1] + shift[-1]
    return inputs, targets


def _concatenate_inputs(inputs: Sequence[Inputs], datasets: list[Dataset]) -> Inputs:
    """Concatenate `inputs`, one for each of `datasets`, with all training rows before all held-out rows."""
    train = [part.select(slice(data.n_train)) for part, data in zip(inputs, datasets)]
    test = [part.select(slice(data.n_train, None)) for part, data in zip(inputs, datasets)]
    combined = inputs[0].concatenate(train + test)
    caches, rows = zip(*(part.get_superset() for part in inputs))
    if all(part_caches is caches[0] for part_caches in caches):
        combined.superset = Superset(caches[0], _concatenate_by_split(rows, datasets))
    return combined


def _concatenate_by_split(arrays: Sequence[np.ndarray], datasets: list[Dataset]) -> np.ndarray:
    """Concatenate `arrays`, one for each of `datasets`, with all training rows before all held-out rows."""
    splits = [np.split(array, [data.n_train]) for array, data in zip(arrays, datasets)]
    return np.concatenate([train for train, _ in splits] + [test for _, test in splits])


def _merge_groupings(by: str, datasets: list[Dataset]) -> Grouping:
    """Merge the groupings named `by` of `datasets` into one grouping over the union of their groups."""
    groupings = [data.grouping(by) for data in datasets]
    names = tuple(dict.fromkeys(name for grouping in groupings for name in grouping.names))
    code_by_name = {name: code for code, name in enumerate(names)}
    codes = [
        np.array([code_by_name[name] for name in grouping.names])[grouping.codes] for grouping in groupings
    ]
    return Grouping(names, _concatenate_by_split(codes, datasets))
