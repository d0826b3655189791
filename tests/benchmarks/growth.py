"""How each feature's cost grows: python tests/benchmarks/growth.py [WORD ...]

It times the cases whose names contain any WORD, at a usual size and at ten times that size. Linear growth
gives a ratio of 10, and quadratic growth 100. The times are CPU times on one thread, after compilation.
"""

import contextlib
import sys
import tempfile
import time
import warnings
from functools import cache, partial

import matrix  # It limits the threads, so it precedes NumPy.

# isort: split
import gymnasium
import numpy as np
import pandas as pd
import pettingzoo
from scipy import sparse
from sklearn.naive_bayes import GaussianNB

import compete_env as ce

KNN = ce.KNN(3)
GAME_ID = "compete_env/DataPurchase-v0"  # It uses only the public `Game` interface.
PRICING_ID = "compete_env/Pricing-v0"
CASES = {}


def register_case(name, size, prepare):
    """Register `prepare(size)`, which does any untimed work and returns the function to time."""
    CASES[name] = size, prepare


class ConstantAgent:
    """An agent whose own cost is negligible, so that the time is the market's."""

    def __init__(self, output=0):
        self.output = output

    def learn(self, X, y):
        pass

    def predict(self, X):
        return [self.output] * (X.shape[0] if hasattr(X, "shape") else len(X))


@cache
def make_inputs(kind, row_count):
    """Return `row_count` inputs of `kind`, with their labels."""
    rng = np.random.default_rng(row_count)
    numbers = rng.random((row_count, 24), np.float32)
    texts = [f"order {index} costs {row[0]:.4f} and weighs {row[1]:.4f}" for index, row in enumerate(numbers)]
    factories = {
        "numbers": lambda: numbers,
        "text": lambda: texts,
        "images": lambda: rng.integers(256, size=(row_count, 3, 16, 16), dtype=np.uint8),
        "frame": lambda: pd.DataFrame({"message": texts, "price": numbers[:, 0]}),
        "sparse": lambda: sparse.random_array((row_count, 10**6), density=2e-5, format="csr", rng=rng),
    }
    return factories[kind](), numbers[:, :4].argmax(axis=1)


def make_data(kind, rounds, **options):
    """Return a data set of `kind` with enough users for `rounds`."""
    return ce.Dataset(*make_inputs(kind, 2 * rounds), **options)


def encode_texts(texts):
    return np.array([[float(text.split()[3]), float(text.split()[6])] for text in texts])


def prepare_competition(kind, agent, rounds, task=None, **rules):
    data = make_data(kind, rounds, task=task)
    return lambda: ce.compete(data, [agent] * 3, rounds=rounds, seed=0, **rules).to_frame()


for input_kind in ("numbers", "text", "images", "frame", "sparse"):
    register_case(
        f"compete on {input_kind}: rounds", 1500, partial(prepare_competition, input_kind, ConstantAgent())
    )

TRANSFORMED = ce.TransformedAgent(KNN, encode_texts)
LENGTH = ce.PerOutput(lambda prompt, reference, output: len(output))
for label, rules in {
    "PerOutput quality": {},
    "PerOutput price": {"price": LENGTH},
    "record_predictions": {"record_predictions": True},
    "evaluate_losers=False": {"evaluate_losers": False, "choice": ce.Reputation(initial_score=0)},
}.items():
    prepare = partial(
        prepare_competition, "text", ConstantAgent("yes"), task="generation", quality=LENGTH, **rules
    )
    register_case(f"generation, {label}: rounds", 1500, prepare)


def prepare_call(function, kind, rounds):
    """Return a call of `function(data, rounds)` on a data set of `kind`."""
    return partial(function, make_data(kind, rounds), rounds)


def compete_trained(data, rounds):
    past, present = data.split_rows(0.3)
    veteran = ce.compete(past, [KNN], rounds=rounds // 3, seed=0).agents[0]
    return ce.compete(present, [ce.Trained(veteran), KNN], rounds=rounds, seed=0)


def apply_lever(lever, agent, data, rounds):
    """Call `lever(market, rows)` ten times during a competition, with the last rows of seat 0."""
    market = ce.Competition(data, [agent] * 3, rounds=rounds, seed=0)
    for _ in range(10):
        lever(market.run(rounds // 10), market.get_training_rows(0)[-5:])


def share_with_neighbor(event, rng):
    return [ce.Feedback(event.winner), ce.Feedback((event.winner + 1) % 3, delay=50)]


def step_with_feedback_function(data, rounds):
    env = ce.parallel_env(
        data, n_agents=3, max_cycles=rounds, feedback=lambda event, rng: [ce.Feedback(event.winner)]
    )
    env.reset(seed=0)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))


TEXT_CALLS = {
    "compete": lambda data, rounds: ce.compete(data, [TRANSFORMED] * 3, rounds=rounds, seed=0).measures(),
    "sweep": lambda data, rounds: ce.sweep(data, TRANSFORMED, n_agents=[2, 3], rounds=rounds, n_jobs=1),
    "tournament": lambda data, rounds: ce.tournament(
        data,
        [TRANSFORMED, ce.TransformedAgent(ce.KNN(), encode_texts)],
        rounds=rounds,
        replicates=3,
        n_jobs=1,
    ),
    "evolve": lambda data, rounds: ce.evolve(
        data, [ce.TransformedAgent(GaussianNB(), encode_texts)] * 2, periods=3, seed=0
    ),
    "check_agent": lambda data, rounds: ce.check_agent(TRANSFORMED, data),
    "transform_inputs": lambda data, rounds: data.transform_inputs(lambda texts: encode_texts(texts)),
}
LEVERS = {
    "get_training_rows": lambda market, rows: None,
    "add_training_rows": lambda market, rows: market.add_training_rows(1, rows),
    "delete_training_rows": lambda market, rows: market.delete_training_rows(0, rows),
    "replace_agent": lambda market, rows: market.replace_agent(0, ce.KNN()),
    "change": lambda market, rows: market.change(feedback_rate=0.9),
}
NUMERIC_CALLS = {
    "split_rows and Trained": compete_trained,
    "feedback function in compete": lambda data, rounds: ce.compete(
        data, [KNN] * 3, rounds=rounds, seed=0, feedback=share_with_neighbor
    ),
    "feedback function in PettingZoo": step_with_feedback_function,
    **{f"{name}, KNN": partial(apply_lever, lever, KNN) for name, lever in LEVERS.items()},
    **{f"{name}, Logistic": partial(apply_lever, lever, ce.Logistic()) for name, lever in LEVERS.items()},
}
for label, function in TEXT_CALLS.items():
    register_case(f"TransformedAgent, {label}: rounds", 1500, partial(prepare_call, function, "text"))
for label, function in NUMERIC_CALLS.items():
    register_case(f"{label}: rounds", 1500, partial(prepare_call, function, "numbers"))


def prepare_load(suffix, row_count, **options):
    texts, labels = make_inputs("text", row_count)
    table = pd.DataFrame(
        {
            "user_id": np.arange(row_count) // 3,
            "price": np.arange(row_count) % 7,
            "message": texts,
            "y": labels,
        }
    )
    path = f"{row_count}.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.to_csv(path, index=False)
    return partial(ce.load, path, target="y", **options)


register_case("load CSV with text=: rows", 20_000, partial(prepare_load, "csv", text="message"))
register_case("load JSON Lines with text=: rows", 20_000, partial(prepare_load, "jsonl", text="message"))
register_case(
    "load CSV with split_by: rows",
    20_000,
    partial(prepare_load, "csv", drop=["message"], split_by="user_id"),
)


def prepare_summary(cell_count):
    table = ce.study(lambda seed, x: {"y": seed % 7 + x}, x=range(cell_count), replicates=20, n_jobs=1)
    return partial(ce.summarize_sweep, table, "y", baseline={"x": 0})


register_case("summarize_sweep with a baseline: cells", 100, prepare_summary)


def prepare_parallel_steps(rounds):
    env = pettingzoo.make("parallel", GAME_ID, data=make_data("numbers", rounds), max_cycles=rounds)
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}
    return lambda: (env.reset(seed=0), [env.step(actions) for _ in range(rounds)])


def prepare_gymnasium_steps(rounds):
    env = gymnasium.make(GAME_ID, data=make_data("numbers", rounds), max_cycles=rounds)
    action = env.action_space.sample()
    return lambda: (env.reset(seed=0), [env.step(action) for _ in range(rounds)])


def prepare_vector_steps(create_env, get_actions, market_count):
    env = create_env(GAME_ID, market_count)
    actions = get_actions(env, market_count)
    return lambda: (env.reset(), [env.step(actions) for _ in range(200)])


register_case("Game, PettingZoo: rounds", 200, prepare_parallel_steps)
register_case("Game, Gymnasium: rounds", 200, prepare_gymnasium_steps)
for label, create_env, get_actions in (
    ("vector_env", ce.vector_env, lambda env, count: np.ones((count, env.n_players, 2), int)),
    ("Gymnasium vector", gymnasium.make_vec, lambda env, count: np.ones((count, 2), int)),
    ("Stable-Baselines3", ce.sb3_env, lambda env, count: np.ones((count, 2), int)),
):
    register_case(
        f"Game, {label}, 200 steps: markets", 300, partial(prepare_vector_steps, create_env, get_actions)
    )
register_case(
    "Game, TorchRL rollout, 200 steps: markets",
    300,
    lambda count: partial(ce.make_torchrl_env(GAME_ID, count).rollout, 200),
)


@cache
def get_policy():
    return ce.train_policy(PRICING_ID, steps=20_000, seed=0, progress=False)


def prepare_equilibria(policy_count):
    prices = np.linspace(0, 1, policy_count).round(3).tolist()
    policies = {str(price): ce.baselines.ConstantPrice(price, prices=prices) for price in prices}
    settings = {"episodes": 4, "seed": 0, "max_cycles": 10, "prices": prices}
    return lambda: ce.payoffs(PRICING_ID, policies, **settings).equilibrium()


RULES = [ce.baselines.NoveltyBuyer(), ce.baselines.ConfidencePricer()]
register_case(
    "Game, play: episodes",
    300,
    lambda count: partial(ce.play, pettingzoo.make("parallel", GAME_ID), RULES, episodes=count, seed=0),
)
register_case(
    "trained policy, play: episodes",
    300,
    lambda count: partial(ce.play, ce.pricing_env(), [get_policy()] * 2, episodes=count, seed=0),
)
register_case(
    "compare_policies: episodes",
    400,
    lambda count: partial(
        ce.benchmark.compare_policies, get_policy(), "TwoPrices", "pricing", episodes=count
    ),
)
register_case("payoffs and equilibrium: policies", 3, prepare_equilibria)
for label, env_id in (("pricing", PRICING_ID), ("a Game", GAME_ID)):
    register_case(
        f"train_policy on {label}: steps",
        200_000,
        lambda steps, env_id=env_id: partial(ce.train_policy, env_id, steps=steps, seed=0),
    )
register_case(
    "estimate_exploitability: steps",
    100_000,
    lambda steps: partial(
        ce.estimate_exploitability, PRICING_ID, ce.baselines.TwoPrices(), steps=steps, seed=0, episodes=200
    ),
)
for label, agent in (("TorchAgent", ce.TorchAgent()), ("KNN", KNN)):
    register_case(
        f"compete_many, {label}: seeds",
        4,
        lambda count, agent=agent: partial(
            ce.compete_many, make_data("numbers", 500), [agent] * 3, seeds=range(count), rounds=500
        ),
    )


def measure_seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def measure_warm_seconds(run):
    return matrix.measure_warm_time(lambda seed: run())


def main(keywords):
    print("| Case | Size | Time | At ten times the size | Ratio |\n|---|--:|--:|--:|--:|")
    for name, (size, prepare) in CASES.items():
        if keywords and not any(keyword in name for keyword in keywords):
            continue
        small = measure_warm_seconds(prepare(size))
        large = measure_seconds(prepare(10 * size))
        durations = " | ".join(map(matrix.format_duration, (small, large)))
        print(f"| {name} | {size:,} | {durations} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ce.DataWarning)
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        main(sys.argv[1:])
