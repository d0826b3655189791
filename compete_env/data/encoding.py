"""What a data set's numbers mean, and conversion between the numbers of two data sets."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compete_env.data.arrays import are_default_names, format_values, is_frame
from compete_env.data.dataset import Dataset
from compete_env.data.inputs import NUMERIC_FORM

OTHER_LEVEL = "(other)"
_REMEDY = "take both from one data set, with split_rows() or where()"


@dataclass(frozen=True, eq=False, slots=True)
class Encoding:
    """The meaning of the features and targets that an agent receives.

    Attributes:
        feature_names, units, classes, task, n_features, has_raw_inputs: As in `Dataset`.
        input_form: A phrase for the type of the inputs, such as "texts", or None if it is unknown.
        label_names: The label that stands for each class index, or None if labels are not permuted.
    """

    feature_names: list[str]
    units: np.ndarray | None
    classes: np.ndarray | None
    task: str
    n_features: int
    has_raw_inputs: bool
    input_form: str | None
    label_names: np.ndarray | None = None

    @classmethod
    def from_dataset(cls, data: Dataset, label_names: np.ndarray | None = None) -> Encoding:
        """Return the encoding of `data` under the label permutation `label_names`."""
        return cls(
            data.feature_names,
            data.units,
            data.classes,
            data.task,
            data.n_features,
            data.has_raw_inputs,
            data._inputs.form,
            label_names,
        )

    def without_inputs(self) -> Encoding:
        """Return the encoding of the targets only, for an agent that gets its features from a transform."""
        units = self.units[:, -1:] if self.task == "regression" and self.units is not None else None
        return replace(self, feature_names=[], units=units, n_features=0, input_form=None)

    def list_classes(self) -> list[object]:
        """Return the class that each label stands for, which is an empty list for regression."""
        if self.classes is None:
            return []
        order = slice(None) if self.label_names is None else np.argsort(self.label_names)
        return self.classes[order].tolist()


@dataclass(frozen=True, eq=False, slots=True)
class Conversion:
    """A map from a data set's encoding to an agent's. A field is None where the two agree.

    Attributes:
        feature_map: For each of the agent's features, the data set's columns that sum to it.
        scales, shifts: The affine map to the agent's units, for each of its features and then the target.
        agent_labels: For each of the data set's labels, the agent's label, or -1 if it lacks that class.
        data_labels: For each of the agent's labels, the data set's label.
    """

    feature_map: list[list[int]] | None = None
    scales: np.ndarray | None = None
    shifts: np.ndarray | None = None
    agent_labels: np.ndarray | None = None
    data_labels: np.ndarray | None = None

    @property
    def converts_inputs(self) -> bool:
        """Whether `convert_inputs` changes its argument."""
        return self.feature_map is not None or (self.scales is not None and len(self.scales) > 1)

    def convert_inputs(self, X: Any) -> Any:
        """Return the rows `X` in the agent's encoding, with the same dtype."""
        if not self.converts_inputs:
            return X
        if is_frame(X):
            return X.iloc[:, [index for (index,) in self.feature_map or ()]]
        converted = X
        if self.feature_map is not None:
            converted = np.column_stack([X[:, columns].sum(axis=1) for columns in self.feature_map])
        if self.scales is not None and self.shifts is not None:
            converted = (converted * self.scales[:-1] + self.shifts[:-1]).astype(X.dtype)
        return converted

    def convert_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the targets `y` in the agent's encoding, with the same dtype."""
        if self.agent_labels is not None:
            return self.agent_labels[y]
        if y.dtype.kind == "f" and self.scales is not None and self.shifts is not None:
            return (y * self.scales[-1] + self.shifts[-1]).astype(y.dtype)
        return y

    def restore_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return the agent's `predictions` in the data set's encoding. An invalid label becomes -1."""
        if self.data_labels is not None:
            is_valid = np.isin(predictions, np.arange(len(self.data_labels)))
            return np.where(is_valid, self.data_labels[np.where(is_valid, predictions, 0).astype(int)], -1)
        if self.scales is not None and self.shifts is not None:
            return (predictions - self.shifts[-1]) / self.scales[-1]
        return predictions

    def restore_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the agent's `probabilities` with a column for each of the data set's labels."""
        if self.agent_labels is None:
            return probabilities
        return np.where(self.agent_labels >= 0, probabilities[:, self.agent_labels], 0)


def find_conversion(data: Encoding, agent: Encoding, *, must_learn: bool) -> Conversion | None:
    """Return the conversion from the encoding `data` to the encoding `agent`, or None if they are equal.

    Args:
        data: The encoding of the rows that the agent will receive.
        agent: The encoding in which the agent was trained.
        must_learn: Whether the agent needs a label for every class of `data`.

    Raises:
        ValueError: If no conversion exists, or it is ambiguous. The message calls the agent "it".
    """
    if agent.input_form is None:
        data = data.without_inputs()
    data_classes, agent_classes = data.list_classes(), agent.list_classes()
    feature_map = _map_features(data, agent)
    if data.task != agent.task:
        learned, actual = map(_describe_targets, (agent, data))
        raise ValueError(f"it has learned {learned}, but the task has {actual}")
    conversion = Conversion(feature_map)
    if data.units is not None and agent.units is not None:
        data_units = data.units
        if feature_map is not None:  # A feature without exactly one column is one-hot, and so unscaled.
            columns = [data.units[:, indices[0]] if len(indices) == 1 else (0, 1) for indices in feature_map]
            data_units = np.column_stack([*columns, data.units[:, -1]])
        if not np.array_equal(data_units, agent.units):
            scales = data_units[1] / agent.units[1]
            conversion = replace(
                conversion, scales=scales, shifts=(data_units[0] - agent.units[0]) / agent.units[1]
            )
    elif data.units is not agent.units:
        scaled, unscaled = ("its training data", "this data set")[:: 1 if data.units is None else -1]
        raise ValueError(f"load() scaled {scaled}, but the units of {unscaled} are unknown: {_REMEDY}")
    if data_classes != agent_classes:
        if spellings := find_respelled_class(data_classes, agent_classes):
            raise ValueError(
                f"the data set's label {spellings[0]!r} differs from its label {spellings[1]!r} only in "
                "letter case, spacing or a final period: use one spelling in both tables"
            )
        agent_labels = _map_labels(data_classes, agent_classes)
        data_labels = _map_labels(agent_classes, data_classes)
        if data_labels.min() < 0 or (must_learn and agent_labels.min() < 0):
            raise ValueError(
                f"it has learned the classes {format_values(agent_classes)}, but the data set has "
                f"{format_values(data_classes)}: pass the same classes= to both, or {_REMEDY}"
            )
        return replace(conversion, agent_labels=agent_labels, data_labels=data_labels)
    return None if feature_map is None and conversion.scales is None else conversion


def _describe_targets(encoding: Encoding) -> str:
    """Return the type of the targets of `encoding` for an error message."""
    if encoding.classes is not None:
        return f"{len(encoding.classes)} classes"
    return "generated outputs" if encoding.task == "generation" else "numbers"


def fold_category(level: str) -> str:
    """Return the key that merges `Male` and `male`. In short codes such as `Aa`, case is significant."""
    is_short_code = len(level) <= 2 and level.casefold() != "no"
    return level if is_short_code else level.casefold()


def normalize_label(label: str) -> str:
    """Return `label` without differences in letter case, whitespace or a final period."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".") or label


def find_respelled_class(classes: list[object], other_classes: list[object]) -> tuple[str, str] | None:
    """Return a label only in `classes` and one only in `other_classes` that normalize equally, or None."""
    labels, other_labels = (
        {value for value in values if isinstance(value, str)} for values in (classes, other_classes)
    )
    other_spellings = {normalize_label(label): label for label in sorted(other_labels - labels)}
    for label in sorted(labels - other_labels):
        if other_label := other_spellings.get(normalize_label(label)):
            return label, other_label
    return None


def _respell_categories(data_names: list[str], agent_names: list[str]) -> list[str]:
    """Return `data_names` with the letter case that each "column=level" has in `agent_names`.

    Raises:
        ValueError: If the two levels are short codes, whose case may be significant.
    """
    agent_levels = {}
    for name in sorted(set(agent_names) - set(data_names)):
        column, _, level = name.partition("=")
        agent_levels[column, level.casefold()] = level
    respelled_names = {}
    for name in sorted(set(data_names) - set(agent_names)):
        column, _, level = name.partition("=")
        if agent_level := agent_levels.get((column, level.casefold())):
            if fold_category(level) != fold_category(agent_level):
                raise ValueError(
                    f"it has learned the category {agent_level!r} of {column!r}, but the data set has "
                    f"{level!r}, which may be another code: use one spelling in both tables, or {_REMEDY}"
                )
            respelled_names[name] = f"{column}={agent_level}"
    return [respelled_names.get(name, name) for name in data_names]


def _map_labels(classes: list[object], other_classes: list[object]) -> np.ndarray:
    """Return the index in `other_classes` of each of `classes`, or -1."""
    labels = {value: label for label, value in enumerate(other_classes)}
    return np.array([labels.get(value, -1) for value in classes])


def _map_features(data: Encoding, agent: Encoding) -> list[list[int]] | None:
    """Return `Conversion.feature_map`, matching the features by name if both encodings have names."""
    data_names, agent_names = data.feature_names, agent.feature_names
    if data.input_form != agent.input_form:
        raise ValueError(f"it has learned from {agent.input_form}, but the data set has {data.input_form}")
    if are_default_names(data_names) or are_default_names(agent_names):
        if data.n_features != agent.n_features:
            raise ValueError(
                f"it has learned from {agent.n_features} features, but there are {data.n_features}"
            )
        return None
    if data_names == agent_names:
        return None
    if data.has_raw_inputs and data.input_form == NUMERIC_FORM:
        raise ValueError(f"its features differ from those of the sparse data set: {_REMEDY}")
    if data.units is not None:
        data_names = _respell_categories(data_names, agent_names)
    data_columns = {name: index for index, name in enumerate(data_names)}
    feature_map = {name: [data_columns[name]] if name in data_columns else [] for name in agent_names}
    if len(data_columns) < len(data_names) or len(feature_map) < len(agent_names):
        raise ValueError(f"its features differ from the data set's, and some names repeat: {_REMEDY}")
    # `load` names a category's feature "column=level", and a table need not have every level.
    complete_columns = set()
    if data.units is not None:
        for name, index in data_columns.items():
            column, separator, _ = name.partition("=")
            other_name = f"{column}={OTHER_LEVEL}"
            if separator and other_name not in data_columns:
                complete_columns.add(column)
            if separator and name not in feature_map and other_name in feature_map:
                feature_map[other_name].append(index)
    for name, columns in feature_map.items():
        column, separator, _ = name.partition("=")
        if not (columns or (separator and column in complete_columns)):
            raise ValueError(f"it has learned from the feature {name!r}, which the data set lacks: {_REMEDY}")
    return list(feature_map.values())
