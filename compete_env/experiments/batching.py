"""Batches of a cell's replicates, whose torch modules `compete_many` trains together.

A batch can affect the rounding of its runs. So a run records its batch's seeds, and a replay repeats them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from compete_env.experiments.grid import Cell
from compete_env.experiments.runs import Run

# A batch is saved only when it ends, and a larger one would be little faster.
_MAX_BATCH_SIZES = {"cpu": 16}


@dataclass(frozen=True)
class Batching:
    """How a plan executes several replicates of a cell in one call.

    Attributes:
        function: Receives `seeds` and a cell's values, and returns the plan's result for each seed.
        stack_devices: By agent label, the type of device on which the agent is stacked, or None.
        agent_settings: The names of the settings whose values are agents.
    """

    function: Callable[..., Iterable[Any]]
    stack_devices: dict[Any, str | None]
    agent_settings: tuple[str, ...]

    def assign_batches(self, runs: list[Run], worker_count: float) -> None:
        """Set `batch_seeds` in those of the pending `runs` that have a stackable agent."""
        runs_by_cell = defaultdict(list)
        for run in runs:
            if self._get_devices(run.settings):
                runs_by_cell[frozenset(run.settings.items())].append(run)
        for cell_runs in runs_by_cell.values():
            devices = self._get_devices(cell_runs[0].settings)
            batch_count = math.ceil(len(cell_runs) / max(_MAX_BATCH_SIZES[device] for device in devices))
            # A second core gains more than a batch of twice the size, so every worker gets a batch.
            batch_count = max(batch_count, math.ceil(min(worker_count / len(runs_by_cell), len(cell_runs))))
            for offset in range(batch_count):
                batch = cell_runs[offset::batch_count]
                for run in batch:
                    run.batch_seeds = tuple(member.seed for member in batch)

    def _get_devices(self, cell: Cell) -> set[str]:
        """Return the types of device on which the agents of `cell` are stacked."""
        return {device for name in self.agent_settings if (device := self.stack_devices[cell[name]])}


def group_by_batch(runs: list[Run]) -> list[list[Run]]:
    """Return `runs` in groups that one job completes, in the order of their first runs."""
    groups = defaultdict(list)
    for run in runs:
        groups[(frozenset(run.settings.items()), run.batch_seeds) if run.batch_seeds else id(run)].append(run)
    return list(groups.values())
