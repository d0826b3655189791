"""The benchmark's stored results: the records in `baselines.json`, and the policy files beside it."""

import json
from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from compete_env.experiments.benchmark.estimates import estimate_difference
from compete_env.training.policy import TrainedPolicy
from compete_env.training.storage import load_policy, save_policy

PACKAGE_DIRECTORY = Path(__file__).parent
RECORDS_FILE = "baselines.json"
POLICIES_DIRECTORY = "policies"

# The kinds of record.
BLIND = "blind"
MEMORYLESS = "no memory"
STATEFUL = "memory"
TRAINED = "trained"
PRIVILEGED = "privileged"  # The return of a policy with privileged information.
PROVEN = "proven"  # A value that no policy can exceed.
DIAGNOSTIC = "diagnostic"  # An extra column of the table, with the record's name.
SELF_PLAY_DIAGNOSTIC = "self-play diagnostic"  # A measure of the self-play baseline, outside the table.
RULE_KINDS = (BLIND, MEMORYLESS, STATEFUL)
BASELINE_KINDS = (*RULE_KINDS, TRAINED)

type Record = dict[str, Any]
type StoredPolicy = TrainedPolicy | list[TrainedPolicy]  # A list has a policy for each seat.


class Measurement(NamedTuple):
    """A value for each held-out episode. Measurements with one name and kind are the seeds of one record.

    Attributes:
        name: The record's `baseline`.
        kind: One of the kinds of record.
        settings: JSON-serializable parameters, such as a rule's tuned values.
        returns: The values, by episode.
    """

    name: str
    kind: str
    settings: dict[str, Any]
    returns: np.ndarray


def build_records(task_name: str, measurements: Iterable[Measurement]) -> list[Record]:
    """Return the records of one task. A trained baseline's has its paired error against each rule."""
    groups: dict[tuple[str, str], list[Measurement]] = {}
    for measurement in measurements:
        groups.setdefault((measurement.name, measurement.kind), []).append(measurement)
    returns = {key: np.array([seed.returns for seed in group]) for key, group in groups.items()}
    records = []
    for (name, kind), group in groups.items():
        estimate = estimate_difference(returns[name, kind])
        record: Record = {"task": task_name, "baseline": name, "kind": kind, "settings": group[0].settings}
        record |= {"mean": round(estimate.mean, 4), "error": round(estimate.standard_error, 4)}
        if len(group) > 1:
            record["seeds"] = returns[name, kind].mean(1).round(4).tolist()
        if kind == TRAINED:
            record["paired_errors"] = {
                rule_name: round(estimate_difference(returns[name, kind], rule_returns).standard_error, 4)
                for (rule_name, rule_kind), rule_returns in returns.items()
                if rule_kind in RULE_KINDS
            }
        records.append(record)
    return records


def load_records(directory: Path = PACKAGE_DIRECTORY) -> list[Record]:
    """Return the records in `directory`: `task`, `baseline`, `kind`, `settings`, `mean` and `error`."""
    return json.loads((directory / RECORDS_FILE).read_text(encoding="utf-8"))


def format_records(records: list[Record]) -> str:
    """Return `records` as JSON, with one record on each line."""
    lines = ",\n".join(map(json.dumps, records))
    return f"[\n{lines}\n]\n"


def save_policies(policy: StoredPolicy, directory: Path, name: str) -> None:
    """Write `policy`, or each seat's policy, to the policy files of `directory`."""
    if isinstance(policy, TrainedPolicy):
        save_policy(policy, _get_policy_path(directory, name))
        return
    for seat, seat_policy in enumerate(policy):
        save_policy(seat_policy, _get_policy_path(directory, f"{name}_seat{seat}"))


def load_policies(directory: Path, name: str) -> StoredPolicy:
    """Read what `save_policies` wrote under `name`."""
    seat_paths = (_get_policy_path(directory, f"{name}_seat{seat}") for seat in count())
    seat_policies = [load_policy(path) for path in takewhile(Path.exists, seat_paths)]
    return seat_policies or load_policy(_get_policy_path(directory, name))


def _get_policy_path(directory: Path, name: str) -> Path:
    return directory / POLICIES_DIRECTORY / f"{name}.npz"


class TaskRecords:
    """The records of the task `name` among `records`, and the reference values that follow from them."""

    _SANITY_CHECK_FRACTION = 0.9

    def __init__(self, name: str, records: Iterable[Record]) -> None:
        self.name = name
        self._records = [record for record in records if record["task"] == name]

    def select(self, *kinds: str) -> dict[str, Record]:
        """Return the records of `kinds` by name."""
        return {record["baseline"]: record for record in self._records if record["kind"] in kinds}

    def get_best(self, *kinds: str) -> Record:
        """Return the record of `kinds` with the highest mean, or the first of several."""
        return max(self.select(*kinds).values(), key=lambda record: record["mean"])

    @property
    def upper_bound(self) -> Record:
        """The lowest proven bound or, if there is none, the best privileged policy."""
        proven_bounds = self.select(PROVEN).values()
        if proven_bounds:
            return min(proven_bounds, key=lambda record: record["mean"])
        return self.get_best(PRIVILEGED)

    @property
    def is_sanity_check(self) -> bool:
        """Whether the best rule covers at least 90% of the range from the best blind rule to the bound."""
        rule_fraction = self.compute_bound_fraction(self.get_best(*RULE_KINDS)["mean"])
        return rule_fraction >= self._SANITY_CHECK_FRACTION

    def scale_return(self, mean_return: Any) -> Any:
        """Normalize `mean_return` so that the best blind rule has 0 and the best baseline has 1."""
        blind_return = self.get_best(BLIND)["mean"]
        return (mean_return - blind_return) / (self.get_best(*BASELINE_KINDS)["mean"] - blind_return)

    def unscale_score(self, scaled_score: float) -> float:
        """Return the mean return that `scale_return` maps to `scaled_score`."""
        blind_return = self.get_best(BLIND)["mean"]
        return blind_return + scaled_score * (self.get_best(*BASELINE_KINDS)["mean"] - blind_return)

    def compute_bound_fraction(self, mean_return: Any) -> Any:
        """Normalize `mean_return` so that the best blind rule has 0 and the upper bound has 1."""
        blind_return = self.get_best(BLIND)["mean"]
        return (mean_return - blind_return) / (self.upper_bound["mean"] - blind_return)
