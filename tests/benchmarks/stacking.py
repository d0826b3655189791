"""CPU time of `compete_many` and `sweep` against `compete`: python tests/benchmarks/stacking.py"""

import time

import numpy as np
import torch
from torch import nn

import compete_env as ce


def create_cnn(n_features, n_outputs):
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, n_outputs)),
    )


# By name: the number of features, the module, the number of runs and the number of rounds.
CASES = {"50-64-10": (50, None, 16, 1000), "784-64-10": (784, None, 2, 500), "cnn": (784, create_cnn, 2, 40)}


def run_loop(data, agent, run_count, rounds):
    return [ce.compete(data, [agent] * 4, seed=seed, rounds=rounds) for seed in range(run_count)]


def run_many(data, agent, run_count, rounds):
    return ce.compete_many(data, [agent] * 4, seeds=range(run_count), rounds=rounds, progress=False)


def run_sweep(data, agent, run_count, rounds):
    options = {"test_sample": 10, "n_jobs": 1, "progress": False}  # The loop measures no held-out users.
    return ce.sweep(data, agent, n_agents=4, replicates=run_count, rounds=rounds, **options)


def measure_seconds_per_run(function, data, agent, run_count, rounds):
    start = time.process_time()
    function(data, agent, run_count, rounds)
    return (time.process_time() - start) / run_count


def main():
    torch.set_num_threads(1)
    for index, (name, (feature_count, module, run_count, rounds)) in enumerate(CASES.items()):
        X = np.random.default_rng(0).random((2000, feature_count))
        data, agent = ce.Dataset(X, X[:, :10].argmax(1)), ce.TorchAgent(module)
        if index == 0:  # Load the kernels and the libraries.
            for function in (run_loop, run_sweep):
                function(data, agent, 2, 10)
        loop_seconds = measure_seconds_per_run(run_loop, data, agent, min(run_count, 4), rounds)
        print(f"{name}, {run_count} runs of {rounds:,} rounds: compete {loop_seconds:.2f} s a run", end="")
        for label, function in (("compete_many", run_many), ("sweep", run_sweep)):
            seconds = measure_seconds_per_run(function, data, agent, run_count, rounds)
            print(f", {label} {seconds:.2f} s ({loop_seconds / seconds:.1f}x)", end="")
        print()


if __name__ == "__main__":
    main()
