"""CPU time of the data levers and of a feedback function: python tests/benchmarks/levers.py"""

import time

import numpy as np

import compete_env as ce

DATA = ce.load("digits")
REPEATS = 7


class Constant:
    """An agent that takes almost no time, so that a run measures the market."""

    output = np.zeros(1)

    def learn(self, X, y):
        pass

    def predict(self, X):
        return self.output


def measure_seconds(create_competition, operation):
    """Return the least CPU time of `operation` on a new competition."""
    times = []
    for _ in range(REPEATS):
        competition = create_competition()
        start = time.process_time()
        operation(competition)
        times.append(time.process_time() - start)
    return min(times)


def send_to_winner(event, rng):
    return [ce.Feedback(event.winner)]


def send_late(event, rng):
    return [ce.Feedback(event.winner, delay=20)]


def measure_round(template, **rules):
    """Return the microseconds of one round with four seats."""
    seconds = measure_seconds(
        lambda: ce.Competition(DATA, [template] * 4, seed=0, **rules), ce.Competition.run
    )
    return 1e6 * seconds / ce.Competition(DATA, [template] * 4).rounds


def measure_function(function):
    """Return the microseconds of one call of `function` alone."""
    events = []
    ce.compete(DATA, [Constant], feedback=lambda event, rng: events.append(event) or [])
    return (
        1e6 * measure_seconds(list, lambda _: [not function(event, None) for event in events]) / len(events)
    )


def measure_operation(operation, rounds, other_seed_size):
    """Return the milliseconds of `operation` and the next round, on a seat with about 250 rows."""
    rules = {"replace": True, "alpha": 0, "seed_size": ce.PerAgent([3] + [other_seed_size] * 3)}
    return 1e3 * measure_seconds(
        lambda: ce.Competition(DATA, [ce.KNN()] * 4, rounds=rounds, seed=0, **rules).run(1000),
        lambda market: operation(market, market.get_training_rows(0)[:10]).run(1),
    )


OPERATIONS = {
    "add_training_rows": lambda market, rows: market.add_training_rows(0, rows),
    "delete_training_rows": lambda market, rows: market.delete_training_rows(0, rows),
    "replace_agent": lambda market, rows: market.replace_agent(0, ce.KNN()),
}

if __name__ == "__main__":
    for label, template in (("Python agents", Constant), ("KNN", ce.KNN())):
        for function, rules in ((send_to_winner, {}), (send_late, {"delay": 20})):
            rule_time, total_time = (
                measure_round(template, **rules),
                measure_round(template, feedback=function),
            )
            overhead = total_time - rule_time - measure_function(function)
            print(f"{label}, {function.__name__}: adds {overhead:.1f} µs to a round of {rule_time:.1f} µs")
    for name, operation in OPERATIONS.items():
        base_time = measure_operation(operation, 2000, 3)
        rounds_ratio = measure_operation(operation, 2_000_000, 3) / base_time
        rivals_ratio = measure_operation(operation, 2000, 10_000) / base_time
        print(
            f"{name}: {base_time:.2f} ms; x{rounds_ratio:.1f} with 2,000,000 rounds; "
            f"x{rivals_ratio:.1f} with 10,000 rows in each other seat"
        )
