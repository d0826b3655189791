"""One local worker process: its start, its configuration, and its exit with the parent process."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from compete_env._core.random import draw_bits
from compete_env.experiments.workers.module_origin import is_library_module
from compete_env.experiments.workers.serialization import limit_threads

WORKER_FLAG_VARIABLE = "COMPETE_ENV_WORKER"
_WORKER_ENVIRONMENT = {
    WORKER_FLAG_VARIABLE: "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


class WorkerProcess:
    """An executor with a single process, so that a crash is attributable to one job."""

    def __init__(self) -> None:
        # The standard executor imports `__main__` again, which reruns a script that has no guard. The
        # separate `loky` package takes over joblib's multiprocessing context on import, after which
        # `joblib.Parallel`, and therefore scikit-learn, prints resource tracker errors for large arrays.
        from joblib.externals.loky import ProcessPoolExecutor

        # Nothing is written to this pipe: the reader sees EOF when this process exits.
        self._pipe_reader, self._pipe_writer = multiprocessing.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            max_workers=1,
            initializer=_initialize_worker,
            initargs=(self._pipe_reader, multiprocessing.get_start_method(allow_none=True)),
            env=_WORKER_ENVIRONMENT,
        )
        self._executor.submit(_preload_libraries)

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Schedule `function(*args)` in the worker and return its future."""
        return self._executor.submit(function, *args)

    def kill(self) -> None:
        """Kill the worker and its subprocesses, even during a job."""
        self._executor.shutdown(kill_workers=True)
        self._pipe_reader.close()
        self._pipe_writer.close()


def _initialize_worker(parent_pipe: Connection, start_method: str | None) -> None:
    """Configure a new worker to exit at EOF on `parent_pipe` and to start subprocesses by `start_method`."""
    from joblib.externals.loky import process_executor

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    _exit_with_parent(parent_pipe)
    # Loky makes itself the default start method, but it cannot pass shared memory to a subprocess.
    multiprocessing.set_start_method(start_method, force=True)
    ForkingPickler.reducer_override = _reduce_user_code  # type: ignore[method-assign]
    # Loky takes growth by 300 MB for a leak. It would restart a worker that imports torch or loads a model.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


def _exit_with_parent(parent_pipe: Connection) -> None:
    """Arrange for this process to exit at EOF on `parent_pipe`, even if the parent receives SIGKILL.

    `multiprocessing.parent_process().join()` cannot be used, because loky gives it no sentinel on POSIX.
    """

    def exit_at_eof() -> None:
        wait([parent_pipe])
        os._exit(1)

    threading.Thread(target=exit_at_eof, daemon=True).start()
    if sys.platform == "linux":
        import fcntl

        # The thread cannot run during a call that holds the GIL, so the kernel also sends SIGKILL at EOF.
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)


def _reduce_user_code(self: pickle.Pickler, obj: Any) -> Any:
    """Pickle `obj` by value if it is a user's function or class, which a subprocess could not import."""
    import cloudpickle

    if isinstance(obj, type | FunctionType) and not is_library_module(obj.__module__):
        return pickle.loads, (cloudpickle.dumps(obj),)
    return NotImplemented


def _preload_libraries() -> None:
    """Load SciPy and one kernel, which initializes Numba's compiler, before the first job arrives."""
    limit_threads()
    draw_bits(0, 0)
