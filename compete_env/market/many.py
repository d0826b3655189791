"""Many competitions at once, which differ only in their seeds."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Unpack

from compete_env._core.checks import check_bool
from compete_env._core.progress import show_progress
from compete_env.agents.factory import validate_templates
from compete_env.agents.protocols import AgentError
from compete_env.agents.stacking.batch import OutputsPending
from compete_env.agents.stacking.scheduler import StackScheduler
from compete_env.data import Dataset, Preferences, resolve_data
from compete_env.market.competition import Competition
from compete_env.market.result import Result
from compete_env.market.rule_types import RuleArguments
from compete_env.market.streams import resolve_seed

_MAX_ACTIVE_RUNS = 64


def compete_many(
    data: Dataset | Preferences | str,
    agents: Iterable[Any] | Mapping[str, Any],
    *,
    seeds: Iterable[int],
    rounds: int | None = None,
    record_every: int | None = None,
    progress: bool = True,
    **rules: Unpack[RuleArguments],
) -> list[Result]:
    """Run one competition for each seed, and train the torch modules of all of them together.

    Each run has the users, seed sets and initial weights of `compete` with its seed. The modules of
    `TorchAgent`s on the CPU are stacked across the runs, which changes rounding and dropout masks.
    Other agents, and modules that cannot be stacked or would not gain, run exactly as in `compete`.

    Args:
        data: The users, as for `compete`.
        agents: One template or factory for each seat, as for `compete`.
        seeds: The seed of each run, such as `range(64)`.
        rounds: The number of users in each run, as for `compete`.
        record_every: The interval in rounds between the records of `Result.history`.
        progress: Whether to show a progress bar on a terminal or in a notebook.
        **rules: The fields of `PredictionRules` or `RecommendationRules`.

    Returns:
        The results, in the order of `seeds`.

    Raises:
        TypeError: If `seeds` is not an iterable of integers.
        ValueError: If an argument or a rule is invalid, or an agent's output is.
        AgentError: If an agent raises an exception or diverges. The message names the run's seed.

    Example:
        >>> import compete_env as ce
        >>> results = ce.compete_many("digits", [ce.KNN()] * 2, seeds=range(3), rounds=100)
        >>> [result.seed for result in results]
        [0, 1, 2]
    """
    seeds = _validate_seeds(seeds)
    if "seed" in rules:
        raise TypeError(f"compete_many takes seeds=[...] only, got seed={rules.get('seed')!r}")
    data = resolve_data(data)
    templates = validate_templates(agents)
    scheduler = StackScheduler(data, len(seeds))
    completed_rounds = [0] * len(seeds)
    results: dict[int, Result] = {}
    active: dict[int, _PausableCompetition] = {}

    with show_progress("Competing", check_bool("progress", progress)) as report_progress:

        def record_progress(index: int, completed: int, rounds: int) -> None:
            completed_rounds[index] = completed
            report_progress(sum(completed_rounds), len(seeds) * rounds)

        def advance_run(index: int) -> None:
            with _name_seed_in_errors(seeds[index]):
                competition = active[index]
                if competition.round == competition.rounds:
                    results[index] = active.pop(index).result()
                    return
                competition.run_until_paused()
                record_progress(index, competition.round, competition.rounds)

        while len(results) < len(seeds):
            while len(active) < _MAX_ACTIVE_RUNS and (index := len(results) + len(active)) < len(seeds):
                with _name_seed_in_errors(seeds[index]):
                    active[index] = _PausableCompetition(
                        scheduler,
                        data,
                        templates,
                        rounds=rounds,
                        seed=seeds[index],
                        record_every=record_every,
                        progress=partial(record_progress, index),
                        **rules,
                    )
                advance_run(index)
                if not scheduler.waiting_batches:  # Nothing is stacked, so release the run's memory now.
                    advance_run(index)
            scheduler.refresh_outputs()
            for index in list(active):
                advance_run(index)
    return [results[index] for index in range(len(seeds))]


class _PausableCompetition(Competition):
    """A competition whose stackable agents are trained by `scheduler`."""

    _keeps_training_data = False

    def __init__(self, scheduler: StackScheduler, *args: Any, **kwargs: Any) -> None:
        self._batch_factory = scheduler.create_batches
        super().__init__(*args, **kwargs)

    def run_until_paused(self) -> None:
        """Play rounds until the end, or until the scheduler must retrain an agent or compute its outputs."""
        with suppress(OutputsPending):
            self.run()
        self._interrupted_task = None


def _validate_seeds(seeds: Any) -> list[int]:
    """Return `seeds` as a list of valid seeds."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise TypeError(f"seeds must be an iterable of integers, such as range(16), got seeds={seeds!r}")
    seeds = list(seeds)
    if any(seed is None for seed in seeds):
        raise TypeError("seeds must be an iterable of integers, got None among them")
    return [resolve_seed(seed) for seed in seeds]


@contextmanager
def _name_seed_in_errors(seed: int) -> Iterator[None]:
    """Add `seed` to the message of an `AgentError`, and as a note to any other exception."""
    try:
        yield
    except AgentError as error:
        raise AgentError(f"in the run with seed {seed}, {error}") from error.__cause__
    except Exception as error:
        error.add_note(f"This happened in the run with seed {seed}.")
        raise
