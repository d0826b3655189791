"""A pool that runs jobs in the current process, in local worker processes, or on a Dask cluster."""

import math
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

from compete_env.experiments.workers.cluster import map_on_cluster
from compete_env.experiments.workers.process import WORKER_FLAG_VARIABLE, WorkerProcess
from compete_env.experiments.workers.serialization import (
    JobResult,
    SerializedFunction,
    WorkerDiedError,
    limit_threads,
)


class WorkerPool:
    """Worker processes that exist only until `close`, so that none keeps a stale import of edited code.

    Every job runs with one BLAS thread, so results do not depend on where it runs.

    Args:
        n_jobs: The number of local processes: -1 is one per core, -2 is one fewer, and 1 is this process.
        cluster: A Dask scheduler address, cluster or `Client` to use instead of local processes.
    """

    def __init__(self, n_jobs: int, cluster: Any = None) -> None:
        from joblib import cpu_count

        if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be a nonzero integer (-1 uses all cores), got {n_jobs!r}")
        self._worker_count: int = int(n_jobs) if n_jobs > 0 else max(cpu_count() + 1 + int(n_jobs), 1)
        if WORKER_FLAG_VARIABLE in os.environ or multiprocessing.current_process().daemon:
            self._worker_count = 1
        self._cluster: Any = cluster
        self._workers: list[WorkerProcess] = []

    @property
    def worker_count(self) -> float:
        """The number of jobs that can run at once. A cluster may grow, so it counts as unlimited."""
        return self._worker_count if self._cluster is None else math.inf

    def start(self, maximum: int = sys.maxsize) -> None:
        """Start up to `maximum` workers without waiting for their imports. Calling this is optional."""
        if self._cluster is None and self._worker_count > 1:
            while len(self._workers) < min(self._worker_count, maximum):
                self._workers.append(WorkerProcess())

    def map_unordered(self, function: Callable[[Any], Any], jobs: list[Any]) -> Generator[JobResult]:
        """Yield each job's index and `function(job)`, or a `WorkerDiedError`, in order of completion."""
        if self._cluster is not None:
            yield from map_on_cluster(SerializedFunction(function), jobs, self._cluster)
        elif self._worker_count > 1:
            self.start(len(jobs))
            with _write_temporary_file(SerializedFunction(function)) as path:
                yield from self._map_on_processes(path, jobs)
        else:
            with limit_threads():
                yield from ((index, function(job)) for index, job in enumerate(jobs))

    def close(self) -> None:
        """Kill the worker processes, including those that are running a job."""
        while self._workers:
            self._workers.pop().kill()

    def _map_on_processes(self, path: str, jobs: list[Any]) -> Iterator[JobResult]:
        """Run `jobs` on the local workers with the function at `path`, replacing workers that die."""
        pending_jobs = enumerate(jobs)
        active_futures = {}

        def submit_next_job(worker_index: int) -> None:
            if next_job := next(pending_jobs, None):
                job_index, job = next_job
                future = self._workers[worker_index].submit(_run_job, path, job)
                active_futures[future] = worker_index, job_index

        for worker_index in range(len(self._workers)):
            submit_next_job(worker_index)
        while active_futures:
            for future in futures.wait(active_futures, return_when=futures.FIRST_COMPLETED).done:
                worker_index, job_index = active_futures.pop(future)
                has_died = isinstance(future.exception(), futures.BrokenExecutor)
                if has_died:
                    self._workers[worker_index].kill()
                    self._workers[worker_index] = WorkerProcess()
                submit_next_job(worker_index)
                yield job_index, WorkerDiedError() if has_died else future.result()


def open_workers(n_jobs: int, cluster: Any) -> Any:
    """Return a context manager for a pool. A pool passed as `cluster` is reused and is not closed."""
    return nullcontext(cluster) if isinstance(cluster, WorkerPool) else closing(WorkerPool(n_jobs, cluster))


@contextmanager
def _write_temporary_file(function: SerializedFunction) -> Iterator[str]:
    """Yield the path of a file with `function`. The resource tracker deletes it even after SIGKILL."""
    import joblib
    from joblib.externals.loky.backend import resource_tracker

    directory = tempfile.mkdtemp(prefix="compete-env-")
    resource_tracker.register(directory, "folder")
    try:
        yield joblib.dump(function, Path(directory, "function"))[0]
    finally:
        resource_tracker.maybe_unlink(directory, "folder")


@lru_cache(1)
def _load_function(path: str) -> SerializedFunction:
    import joblib

    return joblib.load(path, mmap_mode="r")


def _run_job(path: str, job: Any) -> Any:
    return _load_function(path).run_job(job)
