"""A grid of competitions, with paired replicates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from compete_env._core.checks import MAX_AGENTS, check_int
from compete_env.agents.factory import Trained, create_agent, is_built_in
from compete_env.agents.labels import format_label
from compete_env.agents.provenance import get_training_record
from compete_env.agents.stacking.scheduler import get_stack_device
from compete_env.data import Dataset, Preferences, resolve_data
from compete_env.experiments.batching import Batching
from compete_env.experiments.grid import Cell, Grid, check_grid_size, label_values
from compete_env.experiments.runner import ExecutionOptions, execute_plan, report_failures
from compete_env.experiments.runs import build_table
from compete_env.experiments.storage.resume import Plan, build_shared_settings
from compete_env.experiments.storage.store import RunStore
from compete_env.market.competition import compete, create_market
from compete_env.market.many import compete_many
from compete_env.market.rule_records import is_custom
from compete_env.market.rule_types import SweepRuleArguments
from compete_env.market.rules import PredictionRules, RecommendationRules
from compete_env.market.values import get_seat_values

if TYPE_CHECKING:
    import pandas as pd

TEST_SAMPLE = 2000
_SELECTION_RULES = {"alpha", "bias", "choice", "epsilon", "switching_cost"}


def sweep(
    data: Dataset | Preferences | str,
    agent: Any,
    *,
    n_agents: int | Sequence[int],
    rounds: int | None = None,
    replicates: int = 5,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    n_jobs: int = -1,
    cluster: Any = None,
    by: str | None = None,
    test_sample: int | Literal["auto"] | None = "auto",
    progress: bool = True,
    trust_saved: bool = False,
    **rules: Unpack[SweepRuleArguments],
) -> pd.DataFrame:
    """Run markets of identical agents for each combination of settings, and return a table of measures.

    A sweep is a `study` of `compete`, in the prediction market or the recommender market. A replicate has the
    same users in every cell, so differences between cells are paired. A row does not depend on the workers
    or, at the same `rounds`, on the rest of the grid. For a torch module whose replicates are trained
    together by `compete_many`, this holds up to rounding.

    The rules of every cell are validated before the first run. With built-in agents and rules, runs that
    cannot differ are executed once: without an outside option, a single seat wins every user at any `alpha`,
    `bias`, `choice`, `epsilon` or `switching_cost`.

    Args:
        data: A `Dataset`, a `Preferences` matrix, or the name of a data set.
        agent: The template or factory of every seat's agent. A list is an axis of the grid. So is a dict,
            whose keys label the agents in the table.
        n_agents: The number of seats, or a sequence of such numbers, which is an axis.
        rounds: The number of rounds in every cell, including the controls. The default is 2,000, or the
            largest number for which every cell has enough users if that is smaller.
        replicates: The number of runs of each cell. A sweep has at most 1,000,000 runs.
        seed: The root seed. The seed of a replicate depends only on this and on the replicate's index.
        out: The results directory, in which each run is saved when it ends. A repeated call resumes. By
            default nothing is saved.
        n_jobs: The number of worker processes. -1 is one for each core, and 1 is the calling process.
        cluster: A Dask scheduler address, cluster or `Client` to use instead of local processes.
        by: The grouping of users for `specialization_index`, `niche_index` and `worst_group_quality`. The
            default is the data's default grouping: the classes, or the users of a recommender market.
        test_sample: The largest number of held-out users on which measures are computed, or None for all.
            Each replicate draws its own sample, which its cells share, so standard errors include the
            sampling error. "auto" is 2,000, except that it omits the held-out measures under
            `task="generation"`. A recommender market always uses all its users.
        progress: Whether to show a progress bar in a terminal or a notebook.
        trust_saved: Whether to reuse the runs in `out` without checking them, as for `study`.
        **rules: The fields of `PredictionRules` or `RecommendationRules`. A list, a range or a
            one-dimensional array is an axis, so write a single value of `alliances` as a tuple.

    Returns:
        A table with one row for each run. Its first columns are the settings that you passed, `replicate`,
        `seed` and `rounds`. Agents and rule objects appear as labels, such as `KNN(n_neighbors=3)`. The other
        columns are those of `Result.measures`: `user_quality`, `population_quality`, `concentration`,
        `diversity`, `specialization_index`, `worst_group_quality`, `niche_index`, `served` and
        `user_surplus`. If some runs fail, a warning is issued and the table has an `error` column.

    Raises:
        TypeError: If a rule is unknown, or `agent` is not an agent for this market.
        ValueError: If a cell has invalid rules or too few users, or every run fails. Also if the runs in
            `out` belong to another study or fail their check.
        OSError: If `out` cannot be locked or written. This is a `BlockingIOError` if another study is
            running in it.

    Example:
        >>> import compete_env as ce
        >>> table = ce.sweep("digits", ce.KNN(), n_agents=[2, 4], alpha=[0, 8], rounds=50, n_jobs=1)
        >>> len(table), list(table)[:6]
        (20, ['n_agents', 'alpha', 'replicate', 'seed', 'rounds', 'user_quality'])
    """
    data = resolve_data(data)
    has_held_out_measures = test_sample != "auto" or data.task != "generation"
    if test_sample == "auto":
        test_sample = TEST_SAMPLE if has_held_out_measures else None
    if test_sample is not None:
        check_int("test_sample", test_sample, 1)
    if not isinstance(data, Dataset) or (test_sample is not None and test_sample >= data.n_test):
        test_sample = None
    data.grouping(by)  # raises for an unknown grouping
    grid = _build_grid(data, agent, n_agents, dict(rules), replicates)
    if pairing_rules := _get_pairing_rules(data, grid, out):
        grid = _build_grid(data, agent, n_agents, _add_defaults(dict(rules), pairing_rules), replicates)
    rounds, stack_devices = _validate_cells(data, grid, rounds)
    shared_settings = build_shared_settings("sweep", data, rounds) | {"by": by or data.default_grouping}
    if test_sample is not None:
        shared_settings |= {"held_out_users": test_sample, "test_sample": "per replicate"}
    if not has_held_out_measures:
        shared_settings |= {"held_out_users": 0}
    sampler = _TestSampler(data, test_sample)
    plan = Plan(
        name="Sweeping",
        function=partial(_measure_competition, sampler, rounds, by, has_held_out_measures),
        grid=grid,
        shared_settings=shared_settings,
        data_summary=data.summary(),
        get_effective_settings=partial(_get_effective_settings, grid),
        batching=Batching(
            partial(_measure_competitions, sampler, rounds, by, has_held_out_measures),
            stack_devices,
            ("agent",),
        ),
    )
    runs = execute_plan(plan, ExecutionOptions(replicates, seed, out, n_jobs, cluster, progress, trust_saved))
    report_failures(grid, runs)
    return build_table(runs, grid.columns).assign(rounds=rounds)


class _TestSampler:
    """Gives each replicate `data` with its own `sample_size` held-out users, or with all of them for None."""

    def __init__(self, data: Any, sample_size: int | None) -> None:
        self._data = data
        self._sample_size = sample_size
        # A sample copies the training rows. Runs are ordered by replicate, so only the last one is cached.
        self._samples_by_seed: dict[int, Dataset] = {}

    def get_data(self, seed: int) -> Any:
        """Return the data of the replicate that has `seed`."""
        if self._sample_size is None:
            return self._data
        sample = self._samples_by_seed.get(seed)
        if sample is None:
            self._samples_by_seed = {}
            sample = self._data.with_test_sample(self._sample_size, seed=seed)
            self._samples_by_seed = {seed: sample}
        return sample


def _measure_competition(
    sampler: _TestSampler,
    rounds: int,
    by: str | None,
    held_out: bool,
    agent: Any,
    n_agents: int,
    seed: int,
    **settings: Any,
) -> dict[str, Any]:
    """Run one competition between `n_agents` copies of `agent`, and return `rounds` and its measures."""
    result = compete(sampler.get_data(seed), [agent] * n_agents, rounds=rounds, seed=seed, **settings)
    return result.measures(by, held_out=held_out)


def _measure_competitions(
    sampler: _TestSampler,
    rounds: int,
    by: str | None,
    held_out: bool,
    agent: Any,
    n_agents: int,
    seeds: Sequence[int],
    **settings: Any,
) -> Iterator[dict[str, Any]]:
    """Yield what `_measure_competition` returns for each of `seeds`, whose runs are trained together."""
    data = sampler.get_data(seeds[0])
    for result in compete_many(
        data, [agent] * n_agents, rounds=rounds, seeds=seeds, progress=False, **settings
    ):
        # All samples have the same training rows, which are the only rows that a run reads.
        yield replace(result, data=sampler.get_data(result.seed)).measures(by, held_out=held_out)


def _get_effective_settings(grid: Grid, cell: Cell) -> Cell:
    """Return the settings of `cell` that can affect its result.

    Without an outside option a single seat wins every user, whatever the selection rules. Custom agents
    and rules are excluded because their behavior is unknown.
    """
    if cell["n_agents"] == 1:
        arguments = grid.get_arguments(cell)
        has_custom_code = not is_built_in(arguments["agent"]) or any(map(is_custom, arguments.values()))
        if not has_custom_code and arguments.get("outside_option") is None:
            return {name: label for name, label in cell.items() if name not in _SELECTION_RULES}
    return cell


def _build_grid(data: Any, agent: Any, n_agents: Any, rules: dict[str, Any], replicates: int) -> Grid:
    """Return the grid over `agent`, `n_agents` and all rules, with defaults for those not in `rules`."""
    rules_class = RecommendationRules if data.task == "recommendation" else PredictionRules
    axes = {name: value for name, value in rules.items() if _is_axis(value)}
    axes["n_agents"] = n_agents if _is_axis(n_agents) or isinstance(n_agents, tuple) else [n_agents]
    if isinstance(agent, Mapping | list | tuple):
        axes["agent"] = agent
    check_grid_size(axes.values(), replicates)
    values = {"agent": label_values("agent", axes.get("agent", [agent]))}
    agent_counts = [check_int("n_agents", count, 1, MAX_AGENTS) for count in axes["n_agents"]]
    values["n_agents"] = label_values("n_agents", agent_counts)
    defaults = {rule.name: rule.default for rule in fields(rules_class)}
    for name, argument in _add_defaults(rules, defaults).items():
        validated = [rules_class.validate_rule(name, value) for value in axes.get(name, [argument])]
        values[name] = label_values(name, validated)
    return Grid(
        values,
        columns=[name for name in values if name in axes or name in rules],
        axes=set(axes),
        defaults={name: format_label(value) for name, value in defaults.items()},
    )


def _add_defaults(rules: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return `rules`, in their order, followed by the `defaults` that they do not override."""
    return rules | {name: value for name, value in defaults.items() if name not in rules}


def _is_axis(value: Any) -> bool:
    """Return whether `value` is a list, a range or a one-dimensional array."""
    return isinstance(value, list | range) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _get_pairing_rules(data: Any, grid: Grid, out: str | PathLike[str] | None) -> dict[str, Any]:
    """Return the rules that give all cells the same users when seed sets or controls shift ordered `data`."""
    if not getattr(data, "ordered", False):
        return {}
    seed_row_counts = {
        sum(get_seat_values("seed_size", seed_size, agent_count))
        for seed_size in grid.values["seed_size"].values()
        for agent_count in grid.values["n_agents"].values()
    }
    rules: dict[str, Any] = {}
    if len(seed_row_counts) > 1:
        rules["first_user"] = max(seed_row_counts)
    if "iid" in grid.values["feedback"].values():
        rules["keep_controls"] = True
    # Saved values take precedence, so that a subset of a saved grid has the same users.
    if out and (manifest := RunStore(out).read_manifest()):
        for name in ("first_user", "keep_controls"):
            saved_label = manifest["columns"].get(name, ["None"])[0]
            if saved_label != "None":
                rules[name] = saved_label
    return rules


def _validate_cells(data: Any, grid: Grid, rounds: int | None) -> tuple[int, dict[Any, str | None]]:
    """Check that each cell's market and agent can be created.

    Returns:
        The round count for all cells, and `Batching.stack_devices`.
    """
    round_counts = []
    stack_devices: dict[Any, str | None] = {}
    # The control may shorten the default only if the runs that it is compared with are shortened too.
    is_default_shared = rounds is None and set(grid.values["feedback"].values()) != {"iid"}
    for cell in grid.list_cells():
        rules = grid.get_arguments(cell)
        agent = rules.pop("agent")
        n_agents = rules.pop("n_agents")
        try:
            market = create_market(data, n_agents, rules)
            round_counts.append(
                market.get_default_rounds() if is_default_shared else market.validate_rounds(rounds)
            )
        except ValueError as error:
            raise ValueError(f"with {grid.format_cell(cell)}: {error}") from error
        # An agent from a result may need conversion to this data set, which only a run can check.
        is_from_result = isinstance(agent, Trained) and get_training_record(agent.agent) is not None
        if is_from_result:
            stack_devices[cell["agent"]] = None
        elif cell["agent"] not in stack_devices:
            instance = create_agent(
                agent, 0, market.create_task(0, round_counts[-1]), np.random.default_rng(0)
            )
            stack_devices[cell["agent"]] = get_stack_device(agent, instance)
    return min(round_counts), stack_devices
