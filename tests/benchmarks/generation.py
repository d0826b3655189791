"""The market's time on top of its models' own calls: python tests/benchmarks/generation.py [--models]

With --models it also times the few-shot language models of examples/few_shot.py, which need a download.
"""

import contextlib
import io
import runpy
import sys
import tempfile
import time
from pathlib import Path

import compete_env as ce


class Phrasebook:
    def __init__(self):
        self.answers = {}

    def learn(self, prompts, references):
        self.answers.update(zip(prompts, references))

    def predict(self, prompts):
        return [self.answers.get(prompt, "") for prompt in prompts]


class Timed:
    """Adds the time of an agent's calls to `seconds`, which all copies share."""

    seconds = 0.0

    def __init__(self, agent):
        self.agent = agent

    def learn(self, prompts, references):
        self.call_method(self.agent.learn, prompts, references)

    def predict(self, prompts):
        return self.call_method(self.agent.predict, prompts)

    def call_method(self, method, *arguments):
        start = time.perf_counter()
        result = method(*arguments)
        Timed.seconds += time.perf_counter() - start
        return result


def report_overhead(name, data, agents, **rules):
    agents = list(map(Timed, agents))
    ce.compete(data, agents, seed=0, **rules | {"rounds": 1})
    Timed.seconds, start = 0.0, time.perf_counter()
    result = ce.compete(data, agents, seed=0, **rules)
    market_seconds = time.perf_counter() - start - Timed.seconds
    print(
        f"{name:44}{1e6 * market_seconds / result.rounds:8.1f} us a round, "
        f"{market_seconds / Timed.seconds:8.1%} of the agents' time"
    )


def main():
    quality = ce.PerOutput(lambda prompt, reference, output: output == reference)
    price = ce.PerOutput(lambda prompt, reference, output: 0.01 * len(output))
    for row_count, seat_count in (3000, 2), (100_000, 2), (100_000, 16):
        keys = [index % 500 for index in range(row_count)]
        data = ce.Dataset(
            [f"Square {key}." for key in keys], [str(key**2) for key in keys], task="generation"
        )
        agents, name = [Phrasebook()] * seat_count, f"{row_count:,} rows, {seat_count} dicts"
        rules = {"quality": quality, "rounds": row_count // 4}
        report_overhead(name, data, agents, **rules)
        report_overhead(
            f"{name}, priced, recorded", data, agents, price=price, record_predictions=True, **rules
        )
        choice = ce.Reputation(initial_score=1)
        report_overhead(f"{name}, winners only", data, agents, choice=choice, evaluate_losers=False, **rules)
    if "--models" in sys.argv:
        path = Path(__file__).resolve().parents[2] / "examples" / "few_shot.py"
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(directory),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            example = runpy.run_path(str(path))
        rules = {"quality": example["quality"], "price": example["price"], "record_predictions": True}
        report_overhead("flan-t5-small", example["data"], example["firms"].values(), rounds=10, **rules)


if __name__ == "__main__":
    main()
