"""The allocation of a population of users among the firms."""

import math
from functools import partial
from typing import Any

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.batch import NO_INDEX
from compete_env.data import Dataset
from compete_env.data.alignment import align_rows, get_index
from compete_env.data.arrays import is_frame
from compete_env.data.hashing import hash_objects
from compete_env.market.metrics import get_unserved_quality
from compete_env.market.population.outcomes import Outcome
from compete_env.market.prediction.scoring import to_float_array
from compete_env.market.prediction.selection import (
    ENTER,
    SUM_TOLERANCE,
    build_bias_table,
    compute_probabilities,
    get_row_alphas,
)
from compete_env.market.prediction.state import SEAT
from compete_env.market.rule_records import create_rules_record
from compete_env.market.rules import PredictionRules, clone_rule
from compete_env.market.streams import ALPHAS, create_generator
from compete_env.market.values import PerGroup, PerUser

_TIE_TOLERANCE = 1e-9
_SOFTMAX_DEFAULTS = {"alpha": math.inf, "bias": None, "epsilon": 0.0}


class Users:
    """The training rows as a population. A decision unit is a single row, or a group if `by` is given.

    Args:
        data: The data set.
        rules: The softmax's rules.
        firm_names: The firms' names, in seat order.
        key: The run's random key.
        by, mass, choice, start: The arguments of `evolve`.

    Attributes:
        group_names: The units' names, or None if the units are rows.
        usage: The latest usage, with shape (units, firms).
        unit_qualities: The latest qualities, with shape (units, firms).
        is_own_test_set: Whether the held-out rows repeat the training rows, as with `test=(X, y)`.
    """

    def __init__(
        self,
        data: Dataset,
        rules: PredictionRules,
        firm_names: list[str],
        key: int,
        by: Any,
        mass: Any,
        choice: Any,
        start: Any,
    ) -> None:
        self.data = data
        self.rules = rules
        self.by = by
        self._firm_names = firm_names
        train_mass = align_rows("mass", mass, data.row_ids[: data.n_train], allow_extra=True)
        self.mass = np.ones(data.n_train) if mass is None else _validate_mass(train_mass, data.n_train)
        self._held_out_mass = _look_up_held_out_mass(data, mass)
        if self._held_out_mass is None and by is None and (self.mass == self.mass[0]).all():
            self._held_out_mass = np.ones(data.n_test)
        self.group_names: list[Any] | None = None
        self._unit_indices = np.arange(data.n_train)
        if by is not None:
            self.group_names, self._unit_indices = get_groups(data, by, slice(data.n_train))
            # The rows of a group with zero total mass are weighted equally.
            self._group_masses = np.bincount(self._unit_indices, self.mass)
            weights = np.where(self._group_masses[self._unit_indices] > 0, self.mass, 1)
            self._within_group_weights = (
                weights / np.bincount(self._unit_indices, weights)[self._unit_indices]
            )
        self._usage_shape = self._unit_indices.max().item() + 1, len(firm_names)
        if start is None:
            self.usage = np.full(self._usage_shape, 1 / len(firm_names))
        else:
            self.usage = self._validate_usage(start, "start")
        self._choice = None if choice is None else _validate_choice(choice, rules)
        self._prepare_softmax(key)
        self._unserved_quality = get_unserved_quality(data, rules)
        targets = hash_objects(data.targets) if data.task == "generation" else data.targets
        train_rows, test_rows = np.split(np.arange(len(data.targets)), [data.n_train])
        self.is_own_test_set = np.array_equal(targets[train_rows], targets[test_rows]) and _has_equal_inputs(
            data, train_rows, test_rows
        )
        if by is not None:
            self._prepare_held_out_groups(by)

    @property
    def has_held_out_usage(self) -> bool:
        """Whether held-out users have a mass and a usage, which a custom `choice` on single rows lacks."""
        return self._held_out_mass is not None and (self._choice is None or self.group_names is not None)

    def create_outcome(self, usage: np.ndarray, mass: np.ndarray, qualities: np.ndarray) -> Outcome:
        """Return the outcome of `usage` and `qualities`, of shape (rows, firms), for rows with `mass`."""
        if self._choice is None and self.rules.outside_option is None:
            unserved_mass = np.zeros(len(mass))
        else:
            # A rounding error must not count as unserved mass, whose quality can be minus infinity.
            tolerance = _TIE_TOLERANCE if self._choice is None else SUM_TOLERANCE
            shortfalls = 1 - usage @ np.ones(usage.shape[1])
            unserved_mass = mass * np.where(shortfalls > tolerance, shortfalls, 0)
        return Outcome(mass, usage * mass[:, None], unserved_mass, qualities, self._unserved_quality)

    def create_held_out_outcome(self, qualities: np.ndarray) -> Outcome:
        """Return the current period's outcome for the held-out rows, whose `qualities` are (rows, firms).

        A single row selects by the softmax. A member of a group has the group's current usage, or the
        population's mean usage if the group has no training rows.
        """
        assert self._held_out_mass is not None
        if self.group_names is None:
            usage = np.empty(qualities.shape)
            _fill_softmax_usage(
                self._rules_record, self._held_out_alphas, self._held_out_bias, self._seats, qualities, usage
            )
            return self.create_outcome(usage, self._held_out_mass, qualities)
        mean_usage = np.average(self.usage, axis=0, weights=self._group_masses)
        usage = np.vstack([self.usage, mean_usage])[self._held_out_unit_indices]
        return self.create_outcome(usage, self._held_out_mass, qualities)

    def expand_to_rows(self, table: np.ndarray) -> np.ndarray:
        """Return `table`, which is indexed by unit, indexed by training row."""
        return table if self.group_names is None else table.take(self._unit_indices, 0)

    def compute_won_mass(self) -> np.ndarray:
        """Return the mass that each firm wins under the current usage, with shape (rows, firms)."""
        return self.expand_to_rows(self.usage) * self.mass[:, None]

    def update_usage(self, qualities: np.ndarray, period: int) -> np.ndarray:
        """Compute the usage in `period` from `qualities`, and return it. Both have shape (rows, firms)."""
        if self.group_names is not None:
            qualities = np.column_stack(
                [
                    np.bincount(self._unit_indices, self._within_group_weights * column)
                    for column in qualities.T
                ]
            )
        self.unit_qualities = qualities
        if self._choice is None:
            self.usage = self._compute_softmax(qualities)
        else:
            try:
                usage = self._choice(qualities.copy(), self.usage)
            except Exception as error:
                error.add_note(f"Raised by choice(qualities, previous_usage) in period {period}.")
                raise
            self.usage = self._validate_usage(usage, f"the usage that choice returned in period {period}")
        return self.expand_to_rows(self.usage)

    def check_contested_settings(self, memory: float) -> None:
        """Raise ValueError if `memory` or another setting leaves a row's contested demand undefined."""
        for is_set, setting, reason in (
            (self._choice is not None, "choice", "the contested demand is derived from the softmax"),
            (self.group_names is not None, f"by={self.by!r}", "a single row would not determine its usage"),
            (memory, f"memory={memory}", "a best response depends only on the rivals' current models"),
            ((self._alphas < 0).any(), "a negative alpha", "a correct prediction would lose users"),
        ):
            if is_set:
                raise ValueError(f"train_on='contested' cannot be combined with {setting}: {reason}")
        if not self._has_binary_quality and np.isinf(self._alphas).any():
            raise ValueError(
                "train_on='contested' needs a finite alpha unless quality is classification accuracy, "
                f"got alpha={self.rules.alpha!r}"
            )

    def compute_contested_demand(self, qualities: np.ndarray, seat: int) -> np.ndarray:
        """Return the usage that the firm in `seat` can gain on each row.

        For classification accuracy, it is the usage of a correct prediction minus that of an incorrect one.
        Otherwise it is the derivative of usage with respect to the firm's column of `qualities`.
        """
        if self._has_binary_quality:
            correct = qualities.copy()
            correct[:, seat] = 1
            incorrect = qualities.copy()
            incorrect[:, seat] = 0
            return self._compute_softmax(correct)[:, seat] - self._compute_softmax(incorrect)[:, seat]
        # A fraction epsilon of each row selects uniformly at random, regardless of quality.
        softmax_weight = 1 - self.rules.epsilon
        random_usage = self.rules.epsilon / len(self._firm_names)
        share = np.maximum(self.usage[:, seat] - random_usage, 0) / (softmax_weight or 1)
        return softmax_weight * self._alphas * share * (1 - share)

    @property
    def _has_binary_quality(self) -> bool:
        return bool(self.data.n_classes) and self.rules.quality is None

    def _prepare_softmax(self, key: int) -> None:
        """Compute each unit's alpha and bias, sampling a `PerUser` alpha from `key`."""
        data = self.data
        rules = self.rules
        alphas = np.empty(len(data.targets))
        if isinstance(rules.alpha, PerUser):
            rules.alpha.fill_values(alphas, 0, partial(create_generator, key, ALPHAS))
        elif isinstance(rules.alpha, PerGroup):
            alphas[:] = get_row_alphas(data, rules.alpha)
        else:
            alphas[:] = rules.alpha
        bias_table, group_codes = build_bias_table(data, rules.bias, len(self._firm_names))
        bias = bias_table[group_codes if len(group_codes) else np.zeros(len(alphas), int)]
        self._alphas = self._reduce_to_units("alpha", alphas[: data.n_train])
        self._bias = self._reduce_to_units("bias", bias[: data.n_train])
        self._held_out_alphas = alphas[data.n_train :]
        self._held_out_bias = bias[data.n_train :]
        self._rules_record = create_rules_record(rules)
        self._seats = np.zeros(len(self._firm_names), SEAT)
        self._seats["move"] = ENTER

    def _prepare_held_out_groups(self, by: str) -> None:
        """Give each held-out row the unit of its group in `by`, and by default an equal part of its mass.

        A row whose group has no training rows gets the index after the last unit, and the average mass.
        """
        grouping = self.data.grouping(by)
        train_codes, held_out_codes = np.split(grouping.codes, [self.data.n_train])
        unit_count = len(self._group_masses)
        unit_by_code = np.full(len(grouping.names), unit_count)
        unit_by_code[train_codes] = self._unit_indices
        self._held_out_unit_indices = unit_by_code[held_out_codes]
        row_counts = np.bincount(self._held_out_unit_indices, minlength=unit_count + 1)
        row_masses = self._group_masses / np.maximum(row_counts[:-1], 1)
        average_mass = self.mass.sum() / max(len(held_out_codes), 1)
        if self._held_out_mass is None:
            self._held_out_mass = np.append(row_masses, average_mass)[self._held_out_unit_indices]

    def _reduce_to_units(self, name: str, row_values: np.ndarray) -> np.ndarray:
        """Return one of `row_values` for each unit. The rule `name` must be constant within a unit."""
        unit_values = row_values[np.unique(self._unit_indices, return_index=True)[1]]
        if not np.array_equal(self.expand_to_rows(unit_values), row_values):
            raise ValueError(
                f"{name} differs within a group of by={self.by!r}, but must be constant within each group"
            )
        return unit_values

    def _compute_softmax(self, qualities: np.ndarray) -> np.ndarray:
        """Return the usage for `qualities`. Both have shape (units, firms)."""
        usage = np.empty(self._usage_shape)
        _fill_softmax_usage(self._rules_record, self._alphas, self._bias, self._seats, qualities, usage)
        return usage

    def _align_frame(self, frame: Any, description: str) -> Any:
        """Reorder `frame` by group and firm names. An axis labeled 0, 1, ... keeps its order."""
        for axis, names in enumerate((self.group_names, self._firm_names)):
            actual = list(map(str, frame.axes[axis]))
            expected = list(map(str, names or ()))
            if sorted(actual) == sorted(expected):
                frame = frame.take([actual.index(name) for name in expected], axis=axis)
            elif names and actual != list(map(str, range(len(actual)))):
                raise ValueError(f"{description} has the labels {actual}, expected {expected}")
        return frame

    def _validate_usage(self, value: Any, description: str) -> np.ndarray:
        """Convert `value` to a nonnegative array of shape (units, firms). Errors name `description`."""
        if is_frame(value):
            value = self._align_frame(value, description)
        usage = to_float_array(value)
        if usage.shape != self._usage_shape:
            units = "training rows" if self.group_names is None else f"groups of {self.by!r}"
            raise ValueError(
                f"{description} must be numbers of shape {self._usage_shape}, {units} by firms, "
                f"got {_format_shape(value)}"
            )
        if not (usage.min() >= 0 and usage.max() < np.inf):
            unit, seat = np.argwhere(~((usage >= 0) & (usage < np.inf)))[0]
            unit_name = f"row {unit}" if self.group_names is None else f"group {self.group_names[unit]!r}"
            raise ValueError(
                f"{description} must be finite and nonnegative, got {usage[unit, seat]} "
                f"for {unit_name} at {self._firm_names[seat]}"
            )
        return usage


def get_groups(data: Dataset, by: str, rows: slice) -> tuple[list[Any], np.ndarray]:
    """Return the groups of `by` that occur in `rows` of `data`, and each row's index in that list."""
    grouping = data.grouping(by)
    present_codes, group_indices = np.unique(grouping.codes[rows], return_inverse=True)
    return [grouping.names[code] for code in present_codes], group_indices


def _format_shape(value: Any) -> str:
    """Describe `value` for an error message: its shape, or its truncated repr if it is a scalar."""
    shape = to_float_array(value).shape
    return f"shape {shape}" if shape else f"{value!r:.60}"


def _has_equal_inputs(data: Dataset, rows: np.ndarray, other_rows: np.ndarray) -> bool:
    """Return whether the rows `rows` of `data` have the inputs of the rows `other_rows`, in order."""
    inputs = data._inputs
    return not len(rows) or np.array_equal(
        inputs.select(rows).hash_rows(), inputs.select(other_rows).hash_rows()
    )


def _look_up_held_out_mass(data: Dataset, mass: Any) -> np.ndarray | None:
    """Return the weights that the index of `mass` gives all held-out rows of `data`, or else None."""
    index = get_index(mass)
    if index is None or not index.is_unique:
        return None
    positions = index.get_indexer(data.row_ids)
    train_positions, held_out_positions = np.split(positions, [data.n_train])
    if (held_out_positions < 0).any():
        return None
    # A separate `test=` table can reuse the training rows' labels for other users.
    train_row_by_position = np.full(len(index), NO_INDEX)
    train_row_by_position[train_positions] = np.arange(data.n_train)
    train_rows = train_row_by_position[held_out_positions]
    is_reused = train_rows != NO_INDEX
    if not _has_equal_inputs(data, data.n_train + np.flatnonzero(is_reused), train_rows[is_reused]):
        return None
    held_out_mass = to_float_array(mass)[held_out_positions]
    return _validate_mass(held_out_mass, data.n_test) if held_out_mass.any() else None


def _validate_mass(value: Any, n_rows: int) -> np.ndarray:
    """Convert `value` to `n_rows` finite, nonnegative weights that are not all 0."""
    mass = to_float_array(value)
    if mass.shape != (n_rows,):
        is_too_long = mass.ndim == 1 and len(mass) > n_rows
        hint = ": a Dataset without test= holds out a random quarter of its rows" if is_too_long else ""
        raise ValueError(
            f"mass must be a number for each of the {n_rows:,} training rows, "
            f"got {_format_shape(value)}{hint}"
        )
    is_valid = (mass >= 0) & (mass < np.inf)
    if not is_valid.all():
        row = np.flatnonzero(~is_valid)[0]
        raise ValueError(f"mass must be finite and nonnegative, got {mass[row]} for row {row}")
    if not mass.any():
        raise ValueError("mass is 0 for every row, so there are no users")
    return mass


def _validate_choice(choice: Any, rules: PredictionRules) -> Any:
    """Return a copy of the function `choice`, after checking that `rules` sets no softmax rule."""
    if not callable(choice) or isinstance(choice, type):
        raise TypeError(f"choice must be a function (qualities, previous_usage) -> usage, got {choice!r}")
    for name, default in _SOFTMAX_DEFAULTS.items():
        if (value := getattr(rules, name)) != default:
            raise ValueError(
                f"{name} belongs to the softmax, which a custom choice replaces: remove {name}={value!r}"
            )
    return clone_rule(choice)


@cache_dispatch
@kernel()
def _fill_softmax_usage(
    record: np.ndarray,
    alphas: np.ndarray,
    bias: np.ndarray,
    seats: np.ndarray,
    qualities: np.ndarray,
    usage: np.ndarray,
) -> None:
    """Write the prediction market's selection probabilities for each row of `qualities` into `usage`.

    A quality or outside option within `_TIE_TOLERANCE` of a unit's best quality ties with it.
    """
    rules = record[0]
    for unit, alpha in enumerate(alphas):
        best_quality = qualities[unit, 0]
        for quality in qualities[unit]:
            best_quality = min(best_quality, quality) if alpha < 0 else max(best_quality, quality)
        is_outside_tied = abs(rules.outside_option - best_quality) <= _TIE_TOLERANCE
        tie_score = rules.outside_option if is_outside_tied else best_quality
        for seat_index, seat in enumerate(seats):
            is_tied = abs(qualities[unit, seat_index] - best_quality) <= _TIE_TOLERANCE
            seat.score = tie_score if is_tied else qualities[unit, seat_index]
        compute_probabilities(rules, alpha, seats, bias[unit], NO_INDEX, len(seats))
        for seat_index, seat in enumerate(seats):
            usage[unit, seat_index] = seat.probability
