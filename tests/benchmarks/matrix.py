"""Benchmark every feature through every interface: python tests/benchmarks/matrix.py [WORD ...].

The script runs the cases whose names contain any WORD, or all cases by default. It prints a Markdown
table of single-threaded CPU times, excluding JIT compilation. Baselines are measured in the same run:
plain_loop.py for competitions, and PettingZoo's fastest environment for steps. It requires the dev extra.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

import contextlib
import importlib
import io
import pickle
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import plain_loop

import compete_env as ce
from compete_env.agents.factory import create_agent
from compete_env.cli import main
from compete_env.envs.vector import MarketVector

KNN, MLP, OLS, MF = ce.KNN(), ce.MLP(), ce.OLS(), ce.MatrixFactorization()


def measure_cpu_time(run, min_total_seconds=0.3):
    """Return the minimum CPU time of `run(seed)`, repeated for `min_total_seconds` or at most 30 seeds."""
    times = []
    while sum(times) < min_total_seconds and len(times) < 30:
        start = time.process_time()
        run(len(times))
        times.append(time.process_time() - start)
    return min(times)


def measure_warm_time(run):
    """Return the minimum CPU time of `run(seed)`, with one extra initial call for JIT compilation."""
    first_time = measure_cpu_time(run, min_total_seconds=1e-9)
    return min(first_time, measure_cpu_time(run))


@cache
def make_dataset(n_features, n_classes, n_rows=8000, levels=0):
    """Return overlapping Gaussian classes, or noisy linear targets if `n_classes` is 0.

    If `levels` is positive, the features are quantized to the integers from 0 to `levels`.
    """
    rng = np.random.default_rng(n_features)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    if n_classes:
        y = rng.integers(n_classes, size=n_rows)
        class_means = 3 / np.sqrt(n_features) * rng.normal(size=(n_classes, n_features))
        X += class_means[y]
    else:
        y = X[:, :8].mean(axis=1) + 0.3 * rng.normal(size=n_rows)
    X = (X - X.min()) / np.ptp(X)
    return ce.Dataset(np.round(X * levels) if levels else X, y)


@cache
def make_correlated_dataset(n_features, n_rows=16_000):
    """Return `n_rows` rows of `n_features` features with a decaying variance spectrum, as in images."""
    rng = np.random.default_rng(n_features)
    latent = rng.standard_normal((n_rows, 200), np.float32) / np.arange(1, 201, dtype=np.float32) ** 0.7
    X = np.tanh(latent @ rng.standard_normal((200, n_features), np.float32) / 3)
    return ce.Dataset(X, (latent[:, :3] > 0) @ [1, 2, 4])


@cache
def make_preferences(n_users, n_items):
    return ce.Preferences.low_rank(n_users, n_items)


def defer_dataset(*args, **kwargs):
    """Return a function that calls `make_dataset`, so that only the selected cases generate their data."""
    return partial(make_dataset, *args, **kwargs)


def defer_preferences(n_users, n_items):
    return partial(make_preferences, n_users, n_items)


def compute_choice_probabilities(qualities):
    """Return probabilities that are quadratic in `qualities`, as a custom choice function."""
    weights = (0.2 + qualities) ** 2
    return weights / weights.sum()


def time_competition(get_data, agents, rounds, runner=ce.compete, compare=True, **rules):
    """Time `runner` on a market. If `compare` is set, the baseline is the same market in plain_loop.py."""
    data = get_data()
    seconds = measure_warm_time(lambda seed: runner(data, agents, rounds=rounds, seed=seed, **rules))
    if not compare:
        return seconds, None
    if isinstance(data, ce.Preferences):
        run_baseline = plain_loop.run_recommender_market
    else:
        run_baseline = plain_loop.run_prediction_market
    run_baseline(data, agents[:4], rounds=5, seed=0, **rules)  # Warm-up.
    return seconds, measure_cpu_time(lambda seed: run_baseline(data, agents, rounds, seed, **rules))


def run_with_play(data, agents, rounds, seed):
    """Run `agents` through `ce.play`. It has the signature of `ce.compete`."""
    make_env = ce.recommendation_env if isinstance(data, ce.Preferences) else ce.parallel_env
    return ce.play(make_env(data, n_agents=len(agents), max_cycles=rounds), agents, seed=seed)


def run_as_rivals(data, agents, rounds, seed):
    """Run `agents` as the rivals in a Gymnasium environment. It has the signature of `ce.compete`."""
    env = gymnasium.make("compete_env/Prediction-v0", data=data, rivals=agents, max_cycles=rounds)
    env.reset(seed=seed)
    for _ in range(rounds):
        env.step(0)


class NearestMean:
    """A nearest-centroid classifier, as an example of a small user-defined agent."""

    def reset(self, task, rng):
        self.feature_sums = np.zeros((task.n_classes, task.n_features))
        self.class_counts = np.full(task.n_classes, 1e-9)

    def learn(self, X, y):
        for row, label in zip(X, y):
            self.feature_sums[label] += row
            self.class_counts[label] += 1
        self.means = self.feature_sums / self.class_counts[:, None]

    def predict(self, X):
        return np.square(X[:, None] - self.means).sum(2).argmin(1)


class PureNearestMean(NearestMean):
    pure_predict = True


def call_agents_directly(data, templates, rounds):
    """Make the `predict` and `learn` calls of `rounds` rounds on agents from `templates`, with no market."""
    task = ce.Task("classification", rounds, n_features=data.n_features, n_classes=data.n_classes)
    agents = [create_agent(template, 0, task, np.random.default_rng(0), data) for template in templates]
    for agent in agents:
        agent.learn(data.X[:3], data.y[:3])
    for t, (X, y) in enumerate(zip(data.X[:rounds, None], data.y[:, None])):
        for agent in agents:
            agent.predict(X)
        agents[t % len(agents)].learn(X, y)


def time_custom_agents(get_data, agent_factory, n_agents, rounds, runner=ce.compete):
    """Time `runner` on agents from `agent_factory`. The baseline is `call_agents_directly`."""
    data = get_data()
    agents = [agent_factory()] * n_agents
    seconds = measure_warm_time(lambda seed: runner(data, agents, rounds=rounds, seed=seed))
    return seconds, measure_warm_time(lambda seed: call_agents_directly(data, agents, rounds))


def make_model_factory(module_name, class_name, **parameters):
    """Return a factory for the class `class_name`, which imports `module_name` only when it is called."""
    return lambda: getattr(importlib.import_module(module_name), class_name)(**parameters)


def skip_event(market, agent):
    pass


def time_events(get_data, agents, rounds, event, **settings):
    """Time a competition with `settings` and ten calls of `event`. The baseline has neither."""

    def run_competition(seed, event, settings):
        market = ce.Competition(get_data(), agents, rounds=rounds, seed=seed, **settings)
        for _ in range(10):
            event(market.run(rounds // 10), agents[0])
        return market.result()

    baseline_seconds = measure_warm_time(partial(run_competition, event=skip_event, settings={}))
    return measure_warm_time(partial(run_competition, event=event, settings=settings)), baseline_seconds


def time_trained_agents(get_data, agent, rounds):
    """Time a competition of four trained copies of `agent`. The baseline has four untrained copies."""
    # Trained predictors have seen the users, which only `replace=True` permits.
    rules = {"replace": True} if isinstance(get_data(), ce.Dataset) else {}

    def time_agents(agents):
        return measure_warm_time(
            lambda seed: ce.compete(get_data(), agents, rounds=rounds, seed=seed, **rules)
        )

    result = ce.compete(get_data(), [agent] * 4, rounds=rounds, seed=0)
    return time_agents(list(map(ce.Trained, result.agents))), time_agents([agent] * 4)


def time_many_runs(run_count):
    """Time `compete_many` with four default `TorchAgent`s. The baseline is `compete` for each seed."""
    data, agents = make_dataset(50, 5), [ce.TorchAgent()] * 4
    seconds = measure_warm_time(lambda _: ce.compete_many(data, agents, seeds=range(run_count), rounds=1000))
    return seconds, run_count * measure_warm_time(
        lambda seed: ce.compete(data, agents, rounds=1000, seed=seed)
    )


def time_study(run_count, save_results):
    """Time a study of `run_count` small competitions. The baseline is a loop over the same function."""

    def run_competition(seed):
        return {"quality": ce.compete(make_dataset(20, 3), [KNN] * 4, rounds=300, seed=seed).user_quality}

    def run_study(seed):
        with tempfile.TemporaryDirectory() as output_directory:
            out = output_directory if save_results else None
            ce.study(run_competition, replicates=run_count, seed=seed, n_jobs=1, out=out)

    seconds = measure_warm_time(run_study)
    return seconds, measure_warm_time(lambda seed: list(map(run_competition, range(run_count))))


def time_chunked_run(get_data, agents, rounds):
    """Time a competition that runs 100 rounds per call. The baseline runs all `rounds` in one call."""

    def run_in_chunks(seed):
        market = ce.Competition(get_data(), agents, rounds=rounds, seed=seed)
        for _ in range(rounds // 100):
            market.run(100)
        return market.result()

    baseline_seconds = measure_warm_time(
        lambda seed: ce.compete(get_data(), agents, rounds=rounds, seed=seed)
    )
    return measure_warm_time(run_in_chunks), baseline_seconds


class UniformChoice:
    """A custom choice rule for four seats whose own cost is negligible."""

    uniform_probabilities = np.full(4, 0.25)

    def probabilities(self, qualities, user, round):
        return self.uniform_probabilities

    def learn(self, user, seat, quality):
        pass


def time_rules(agent, n_markets=1, use_phases=False, **rules):
    """Time a market with `rules`. The baseline has the default rules, and the measurements alternate."""
    data = make_dataset(40, 6, 3000)
    rounds = 2000 if n_markets == 1 else 100

    def make_runner(data, rules):
        if n_markets == 1:
            return lambda seed: ce.compete(data, [agent] * 4, rounds=rounds, seed=seed, **rules)
        env = gymnasium.make_vec(
            "compete_env/Prediction-v0", n_markets, data=data, max_cycles=rounds, **rules
        )
        action = env.action_space.sample()
        return lambda seed: (env.reset(seed=seed), [env.step(action) for _ in range(rounds)])

    phases = [(data.where("class", labels), rounds // 2) for labels in (range(3), range(3, 6))]
    run_case = make_runner(ce.Phases(phases) if use_phases else data, rules)
    run_baseline = make_runner(data, {})
    time_pairs = [(measure_cpu_time(run_case, 0.05), measure_cpu_time(run_baseline, 0.05)) for _ in range(8)]
    return np.min(time_pairs, axis=0)


def measure_step_time(env, rounds, n_markets=1):
    """Return the CPU time per step and per market of `env`, including a reset every `rounds` steps."""
    is_sb3 = hasattr(env, "step_async")
    if is_sb3:
        env.reset()
    if isinstance(env, pettingzoo.ParallelEnv):
        actions = [
            {agent: env.action_space(agent).sample() for agent in env.possible_agents} for _ in range(rounds)
        ]
    elif isinstance(env, MarketVector):
        actions = np.random.default_rng(0).integers(
            env.single_action_space.n, size=(rounds, n_markets, env.n_players)
        )
    elif is_sb3:
        actions = np.random.default_rng(0).integers(env.action_space.n, size=(rounds, n_markets))
    else:
        actions = [env.action_space.sample() for _ in range(rounds)]

    def run_episode(seed):
        if not is_sb3:  # A Stable-Baselines3 environment resets automatically.
            env.reset(seed=seed)
        for action in actions:
            env.step(action)

    return measure_warm_time(run_episode) / (rounds * n_markets)


def time_env_step(game, interface, rounds=200, n_markets=1, get_data=None, **settings):
    """Time one step of `game` through `interface`. The baseline is PettingZoo's rock-paper-scissors."""
    settings["max_cycles"] = rounds
    if get_data:
        settings["preferences" if game == "Recommendation" else "data"] = get_data()
    env_factories = {
        "parallel": partial(pettingzoo.make, "parallel"),
        "gymnasium": gymnasium.make,
        "vector": partial(gymnasium.make_vec, num_envs=n_markets),
        "all seats": partial(ce.vector_env, num_envs=n_markets),
        "sb3": partial(ce.sb3_env, num_envs=n_markets),
    }
    env = env_factories[interface](f"compete_env/{game}-v0", **settings)
    baseline_env = pettingzoo.make("parallel", "classic/rps-v2", max_cycles=1000)
    return measure_step_time(env, rounds, n_markets), measure_step_time(baseline_env, 1000)


def time_two_threads(game, n_markets, rounds=200):
    """Return the median wall-clock time per step and market with two threads and with one, alternating."""
    vector_envs = [
        ce.vector_env(f"compete_env/{game}-v0", n_markets, n_threads=n_threads, max_cycles=rounds)
        for n_threads in (2, 1)
    ]
    shape = (rounds, n_markets, vector_envs[0].n_players)
    actions = np.random.default_rng(0).integers(vector_envs[0].single_action_space.n, size=shape)
    for env in vector_envs:
        env.reset(seed=0)
    times = []
    for env in vector_envs * 21:
        start = time.perf_counter()
        for action in actions:
            env.step(action)
        times.append((time.perf_counter() - start) / (rounds * n_markets))
    return np.median(np.reshape(times, (-1, 2)), axis=0)


class StubFirm:
    """A firm whose own cost is negligible, so that the measurement is the overhead of `evolve`."""

    def fit(self, X, y, sample_weight):
        pass

    def predict(self, X):
        return X[:, 0] > 0


def time_evolve_period(n_rows, n_firms, periods, **rules):
    """Time one period of `ce.evolve` on `n_rows` training rows. There is no baseline."""
    data = make_dataset(5, 2, n_rows * 4 // 3)  # A quarter of the rows is held out.
    seconds = measure_warm_time(
        lambda seed: ce.evolve(data, [StubFirm()] * n_firms, periods=periods, seed=seed, **rules)
    )
    return seconds / periods, None


def time_call(prepare):
    """Time the parameterless function that `prepare()` returns, discarding its output. It has no baseline."""
    run = prepare()
    with contextlib.redirect_stdout(io.StringIO()):
        return measure_warm_time(lambda seed: run()), None


def prepare_evaluation(data, agents):
    return partial(ce.evaluate, data, ce.compete(data, agents, seed=0).agents)


def prepare_measures(data, agents):
    def compute_measures():
        result = ce.compete(data, agents, seed=0)
        result.specialization()
        result.measures()

    return compute_measures


def prepare_render(render_mode, n_agents):
    env = ce.parallel_env(n_agents=n_agents, render_mode=render_mode)
    env.reset(seed=0)
    return env.render


def prepare_load(n_rows, n_columns):
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    header = ",".join(f"c{column}" for column in range(n_columns))
    np.savetxt("table.csv", values, fmt="%.5f", delimiter=",", header=header, comments="")
    return partial(ce.load, Path("table.csv"), target="c0")


PRICING_POLICIES = [
    ce.baselines.TwoPrices(),
    ce.baselines.Matcher(),
    ce.baselines.Undercutter(),
    ce.baselines.GrimTrigger(),
]
INCUMBENT = ce.KNN()  # 400 samples of the shape of digits, which the environments use by default
INCUMBENT.learn(np.random.default_rng(0).random((400, 64)), np.arange(400) % 10)
LONG_RUN_OPTIONS = {"replace": True, "compare": False}
RULES = {
    "price": {"price": ce.PerAgent([0.1, 0.2, 0.1, 0.2]), "cost": 0.05},
    "alpha by group": {"alpha": ce.PerGroup("class", {label: 1 + label / 2 for label in range(6)})},
    "switching_cost": {"switching_cost": 0.5, "replace": True},
    "brier": {"quality": "brier"},
    "log": {"quality": "log"},
    "Phases": {"use_phases": True},
}
MARKETS = [
    ("KNN", defer_dataset(20, 3), [KNN] * 4, 4000),
    ("MLP", defer_dataset(20, 3), [MLP] * 4, 4000),
    ("OLS", defer_dataset(20, 0), [OLS] * 4, 4000),
    ("MatrixFactorization", defer_preferences(64, 12), [MF] * 4, 200_000),
]
EVENTS = {
    "entry and exit": lambda market, agent: market.leave(market.enter(agent)),
    "change": lambda market, agent: market.change(reward="win"),
    "copy": lambda market, agent: market.copy(),
    "pickle": lambda market, agent: pickle.dumps(market),
}
# Each case returns its time and its baseline's time, or None, in seconds.
CASES = {
    "compete KNN: 2 features": partial(time_competition, defer_dataset(2, 2), [KNN] * 4, 2000),
    "compete KNN: 100 features": partial(time_competition, defer_dataset(100, 10), [KNN] * 4, 2000),
    "compete KNN: 3,000 features, 100 classes": partial(
        time_competition, defer_dataset(3000, 100), [KNN] * 4, 2000
    ),
    "compete KNN: 100 rounds": partial(time_competition, defer_dataset(20, 3), [KNN] * 4, 100),
    "compete KNN: 1 agent": partial(time_competition, defer_dataset(20, 3), [KNN], 2000),
    "compete KNN: 1,000 agents": partial(time_competition, defer_dataset(20, 3), [KNN] * 1000, 500),
    "compete KNN: 20,000 rounds": partial(
        time_competition, defer_dataset(20, 3), [KNN] * 4, 20_000, replace=True
    ),
    **{
        f"compete KNN: {rounds:,} rounds of 3,000 rows, {name}": partial(
            time_competition, defer_dataset(10, n_classes, 4000), agents, rounds, **LONG_RUN_OPTIONS, **rules
        )
        for name, n_classes, agents, rules in (
            ("1 neighbor", 3, [KNN] * 2, {}),
            ("5 neighbors, noisy numbers", 0, [ce.KNN(5)] * 2, {"label_noise": 0.3}),
        )
        for rounds in (12_000, 60_000)
    },
    "compete KNN: 100,000 rounds": partial(
        time_competition, defer_dataset(20, 3, 140_000), [KNN] * 4, 100_000, compare=False
    ),
    "compete KNN: many ties": partial(time_competition, defer_dataset(6, 3, levels=4), [KNN] * 4, 2000),
    "compete KNN: 5 neighbours, numbers": partial(
        time_competition, defer_dataset(20, 0), [ce.KNN(5)] * 4, 2000
    ),
    "compete KNN: 25 neighbours": partial(time_competition, defer_dataset(50, 5), [ce.KNN(25)] * 4, 2000),
    "compete KNN: 1,024 correlated features, 10,000 rounds": partial(
        time_competition, partial(make_correlated_dataset, 1024), [KNN] * 4, 10_000
    ),
    "compete KNN: 300 correlated features, 5 neighbours, 10,000 rounds": partial(
        time_competition, partial(make_correlated_dataset, 300), [ce.KNN(5)] * 4, 10_000
    ),
    "compete KNN: 600 independent features, 5,000 rounds": partial(
        time_competition, defer_dataset(600, 10), [KNN] * 4, 5000
    ),
    "compete KNN: own choice function": partial(
        time_competition, defer_dataset(100, 10), [KNN] * 4, 2000, choice=compute_choice_probabilities
    ),
    "compete OLS: 2 features": partial(time_competition, defer_dataset(2, 0), [OLS] * 4, 2000),
    "compete OLS: 50 features": partial(time_competition, defer_dataset(50, 0), [OLS] * 4, 2000),
    "compete OLS: 3,000 features": partial(time_competition, defer_dataset(3000, 0), [OLS] * 4, 300),
    "compete OLS: 100 agents": partial(time_competition, defer_dataset(10, 0), [OLS] * 100, 2000),
    "compete MLP: 2 features": partial(time_competition, defer_dataset(2, 2), [MLP] * 4, 2000),
    "compete MLP: 100 features": partial(time_competition, defer_dataset(100, 10), [MLP] * 4, 2000),
    "compete MLP: 3,000 features, 100 classes": partial(
        time_competition, defer_dataset(3000, 100), [MLP] * 4, 1000
    ),
    "compete MLP: numbers": partial(time_competition, defer_dataset(20, 0), [MLP] * 4, 2000),
    "compete MLP: a step on each row": partial(
        time_competition, defer_dataset(100, 10), [ce.MLP(step_on_each_row=True)] * 4, 2000
    ),
    "compete MLP: 200 agents": partial(time_competition, defer_dataset(20, 3), [MLP] * 200, 500),
    "compete MLP: 100,000 rounds": partial(
        time_competition, defer_dataset(20, 3), [MLP] * 4, 100_000, **LONG_RUN_OPTIONS
    ),
    "compete Logistic: 100 features": partial(
        time_competition, defer_dataset(100, 10), [ce.Logistic()] * 4, 2000
    ),
    "compete mixed: labels": partial(
        time_competition, defer_dataset(50, 5), [KNN, ce.KNN(3), MLP, ce.Logistic()], 2000
    ),
    "compete mixed: numbers": partial(time_competition, defer_dataset(50, 0), [KNN, OLS, MLP], 2000),
    "compete MatrixFactorization: 64 by 12": partial(
        time_competition, defer_preferences(64, 12), [MF] * 4, 50_000
    ),
    "compete MatrixFactorization: 1,000 agents": partial(
        time_competition, defer_preferences(64, 12), [MF] * 1000, 50_000
    ),
    "compete MatrixFactorization: 943 by 1,682": partial(
        time_competition, defer_preferences(943, 1682), [MF] * 16, 50_000
    ),
    "compete MatrixFactorization: least squares": partial(
        time_competition, defer_preferences(64, 12), [ce.MatrixFactorization(solver="als")] * 4, 20_000
    ),
    "compete Thompson: 64 by 12": partial(
        time_competition, defer_preferences(64, 12), [ce.Thompson()] * 4, 50_000
    ),
    "compete Thompson: 943 by 1,682": partial(
        time_competition, defer_preferences(943, 1682), [ce.Thompson()] * 4, 10_000
    ),
    "compete Greedy: 943 by 1,682": partial(
        time_competition, defer_preferences(943, 1682), [ce.Greedy()] * 4, 50_000
    ),
    "play KNN": partial(time_competition, defer_dataset(100, 10), [KNN] * 4, 2000, run_with_play),
    "play MLP": partial(time_competition, defer_dataset(100, 10), [MLP] * 4, 2000, run_with_play),
    "play MatrixFactorization": partial(
        time_competition, defer_preferences(64, 12), [MF] * 4, 20_000, run_with_play
    ),
    "play OLS": partial(time_competition, defer_dataset(10, 0), [OLS] * 4, 2000, run_with_play),
    "own agent: 4 seats": partial(time_custom_agents, defer_dataset(20, 3), NearestMean, 4, 2000),
    "own agent: 200 seats": partial(time_custom_agents, defer_dataset(20, 3), NearestMean, 200, 200),
    "own agent: 3,000 features": partial(time_custom_agents, defer_dataset(3000, 10), NearestMean, 4, 500),
    "own agent: pure_predict": partial(time_custom_agents, defer_dataset(20, 3), PureNearestMean, 4, 2000),
    "own agent: play": partial(time_custom_agents, defer_dataset(20, 3), NearestMean, 4, 2000, run_with_play),
    "own agent: Gymnasium's rivals": partial(
        time_custom_agents, defer_dataset(20, 3), NearestMean, 4, 2000, run_as_rivals
    ),
    **{
        f"own agent: {name}": partial(
            time_custom_agents, defer_dataset(20, 3), make_model_factory(module, name), 4, 300
        )
        for module, name in (
            ("sklearn.linear_model", "SGDClassifier"),
            ("sklearn.tree", "DecisionTreeClassifier"),
            ("river.naive_bayes", "GaussianNB"),
            ("compete_env", "TorchAgent"),
        )
    },
    **{
        f"midway {name}: {agent_name}": partial(time_events, get_data, agents, rounds, event)
        for name, event in EVENTS.items()
        for agent_name, get_data, agents, rounds in MARKETS
    },
    **{
        f"midway records: {agent_name}": partial(
            time_events, get_data, agents, rounds, skip_event, record_every=rounds // 10
        )
        for agent_name, get_data, agents, rounds in MARKETS
    },
    **{
        f"trained {agent_name}": partial(time_trained_agents, get_data, agents[0], rounds)
        for agent_name, get_data, agents, rounds in MARKETS
    },
    "compete_many: 16 runs of TorchAgent": partial(time_many_runs, 16),
    "study of 200 small runs": partial(time_study, 200, save_results=False),
    "study of 200 small runs, saved": partial(time_study, 200, save_results=True),
    "pieces of 100: KNN": partial(time_chunked_run, defer_dataset(20, 3), [KNN] * 4, 2000),
    "pieces of 100: MLP": partial(time_chunked_run, defer_dataset(20, 3), [MLP] * 4, 2000),
    "pieces of 100: mixed": partial(time_chunked_run, defer_dataset(50, 0), [KNN, OLS, MLP], 2000),
    "pieces of 100: MatrixFactorization": partial(
        time_chunked_run, defer_preferences(64, 12), [MF] * 4, 50_000
    ),
    "pieces of 100: Thompson": partial(
        time_chunked_run, defer_preferences(64, 12), [ce.Thompson()] * 4, 50_000
    ),
    **{
        f"rule {name}: {variant}": partial(time_rules, agent, n_markets, **rules)
        for name, rules in RULES.items()
        for variant, agent, n_markets in (("KNN", KNN, 1), ("MLP", MLP, 1), ("vector of 1,024", KNN, 1024))
    },
    "rule object: KNN": partial(time_rules, KNN, choice=UniformChoice()),
    "rule object: MLP": partial(time_rules, MLP, choice=UniformChoice()),
    "step Prediction: parallel": partial(time_env_step, "Prediction", "parallel", 1000),
    "step Prediction: parallel, numbers": partial(
        time_env_step, "Prediction", "parallel", 1000, get_data=defer_dataset(20, 0)
    ),
    "step Prediction: parallel, 3,000 features": partial(
        time_env_step, "Prediction", "parallel", get_data=defer_dataset(3000, 100)
    ),
    "step Prediction: parallel, 1,000 agents": partial(
        time_env_step, "Prediction", "parallel", 50, get_data=defer_dataset(20, 3), n_agents=1000
    ),
    "step Recommendation: parallel": partial(time_env_step, "Recommendation", "parallel", 1000),
    "step Strategy: parallel": partial(time_env_step, "Strategy", "parallel"),
    "step Strategy: parallel, Logistic learners": partial(
        time_env_step, "Strategy", "parallel", learner=ce.Logistic()
    ),
    **{
        f"step {game}: gymnasium": partial(time_env_step, game, "gymnasium")
        for game in ("Prediction", "Recommendation", "Strategy", "Pricing")
    },
    **{
        f"step {game}: vector of {n_markets:,}": partial(time_env_step, game, "vector", n_markets=n_markets)
        for game in ("Prediction", "Recommendation", "Strategy", "Pricing")
        for n_markets in (16, 1024)
    },
    "step Pricing: parallel": partial(time_env_step, "Pricing", "parallel"),
    **{
        f"step {game}: all seats of 1,024": partial(time_env_step, game, "all seats", n_markets=1024)
        for game in ("Prediction", "Recommendation", "Strategy", "Pricing")
    },
    "step Pricing: all seats of 256, 30,000 rows": partial(
        time_env_step, "Pricing", "all seats", n_markets=256, get_data=defer_dataset(100, 10, 30_000)
    ),
    "step Pricing: all seats of 16, Logistic learners": partial(
        time_env_step, "Pricing", "all seats", n_markets=16, learner=ce.Logistic()
    ),
    **{
        f"threads {game}: {n_markets:,} markets": partial(time_two_threads, game, n_markets)
        for game, n_markets in (
            ("Pricing", 256),
            ("Pricing", 1024),
            ("Pricing", 4096),
            ("Strategy", 1024),
            ("Prediction", 1024),
        )
    },
    "play 1,000 episodes of pricing": partial(
        time_call, lambda: partial(ce.play, ce.pricing_env(), PRICING_POLICIES[:2], episodes=1000)
    ),
    "payoffs of 4 pricing rules, with the equilibrium": partial(
        time_call, lambda: lambda: ce.payoffs("compete_env/Pricing-v0", PRICING_POLICIES).equilibrium()
    ),
    **{
        f"evolve: a period of {n_rows:,} rows and {n_firms} idle firms, of {periods:,}": partial(
            time_evolve_period, n_rows, n_firms, periods
        )
        for n_rows, n_firms, periods in (
            (200, 3, 1000),
            (2000, 3, 1000),
            (200, 30, 1000),
            (200, 3, 10_000),
            (200_000, 3, 20),
        )
    },
    "evolve: a period of 200 rows, contested": partial(
        time_evolve_period, 200, 3, 1000, train_on="contested"
    ),
    "evolve: a period of 200 rows, a quality function": partial(
        time_evolve_period, 200, 3, 1000, quality=lambda y, p: p == y
    ),
    "benchmark score of a rule": partial(
        time_call, lambda: partial(ce.benchmark.score, PRICING_POLICIES[0], "pricing")
    ),
    "step Prediction: vector of 256, 30,000 rows": partial(
        time_env_step, "Prediction", "vector", n_markets=256, get_data=defer_dataset(100, 10, 30_000)
    ),
    "step Prediction: vector of 16, MLP rivals": partial(
        time_env_step, "Prediction", "vector", n_markets=16, rivals=MLP
    ),
    **{
        f"step {game}: vector of {n_markets:,}, {name}": partial(
            time_env_step, game, "vector", n_markets=n_markets, **settings
        )
        for game, n_markets, name, settings in (
            ("Prediction", 256, "OLS rivals", {"get_data": defer_dataset(10, 0), "rivals": OLS}),
            ("Prediction", 256, "OneOf two KNN", {"rivals": ce.OneOf([KNN, ce.KNN(3)])}),
            ("Prediction", 256, "trained KNN rivals", {"rivals": ce.Trained(INCUMBENT)}),
            ("Pricing", 256, "trained KNN learners", {"learner": ce.Trained(INCUMBENT)}),
            ("Prediction", 16, "10,000 rounds with replacement", {"rounds": 10_000, "replace": True}),
            ("Prediction", 256, "seeds shown, labels permuted", {"show_seeds": True, "permute_labels": True}),
            ("Strategy", 256, "5 neighbours", {"learner": ce.KNN(5)}),
            ("Strategy", 256, "25 neighbours", {"learner": ce.KNN(25)}),
            ("Strategy", 64, "Logistic learners", {"learner": ce.Logistic()}),
            ("Recommendation", 256, "new preferences", {"get_data": lambda: ce.Preferences.low_rank}),
            ("Recommendation", 256, "items permuted", {"permute_items": True}),
            ("Recommendation", 256, "OneOf two", {"rivals": ce.OneOf([MF, ce.Thompson()])}),
        )
    },
    "step Strategy: Stable-Baselines3, 256 markets": partial(time_env_step, "Strategy", "sb3", n_markets=256),
    "evaluate 4 KNN on 2,000 users": partial(
        time_call, lambda: prepare_evaluation(make_dataset(100, 10), [KNN] * 4)
    ),
    "evaluate 1,000 KNN on 2,000 users": partial(
        time_call, lambda: prepare_evaluation(make_dataset(20, 3), [KNN] * 1000)
    ),
    "evaluate 4 MLP on 2,000 users": partial(
        time_call, lambda: prepare_evaluation(make_dataset(100, 10), [MLP] * 4)
    ),
    "evaluate 16 recommenders, 943 by 1,682": partial(
        time_call, lambda: prepare_evaluation(make_preferences(943, 1682), [MF] * 16)
    ),
    "measures and specialization, with the run": partial(
        time_call, lambda: prepare_measures(make_dataset(100, 10), [KNN] * 16)
    ),
    "sweep of 60 KNN runs": partial(
        time_call,
        lambda: partial(
            ce.sweep, make_dataset(100, 10), KNN, n_agents=[1, 4, 16, 64], alpha=[0, 2, 8], n_jobs=1
        ),
    ),
    "tournament of 3 KNN": partial(
        time_call, lambda: partial(ce.tournament, "digits", [KNN, ce.KNN(3), ce.KNN(9)], n_jobs=1)
    ),
    "load 1,000 rows by 10": partial(time_call, lambda: prepare_load(1000, 10)),
    "load 100,000 rows by 10": partial(time_call, lambda: prepare_load(100_000, 10)),
    "load 400 rows by 3,000": partial(time_call, lambda: prepare_load(400, 3000)),
    "render ansi": partial(time_call, lambda: prepare_render("ansi", 4)),
    "render rgb_array": partial(time_call, lambda: prepare_render("rgb_array", 4)),
    "render rgb_array, 400 agents": partial(time_call, lambda: prepare_render("rgb_array", 400)),
    **{
        f"command {command}": partial(time_call, lambda command=command: partial(main, command.split()))
        for command in (
            "run",
            "demo",
            "evolve --periods 3",
            "sweep --n-agents 1 4 16 --n-jobs 1",
            "reproduce figure-1 --quick",
        )
    },
}


def format_duration(seconds):
    """Return `seconds` to three significant digits, in the largest unit in which it rounds to at least 1."""
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next(unit for unit, scale in units.items() if seconds >= scale * 0.9995)
    return f"{seconds / units[unit]:.3g} {unit}"


def format_row(name, seconds, baseline_seconds):
    """Return the Markdown table row of the case `name`. `baseline_seconds` may be None."""
    if not baseline_seconds:
        return f"| {name} | {format_duration(seconds)} |  |  |"
    speedup = float(f"{baseline_seconds / seconds:.3g}")
    return f"| {name} | {format_duration(seconds)} | {format_duration(baseline_seconds)} | {speedup:g} |"


if __name__ == "__main__":
    keywords = sys.argv[1:]
    print("| Case | Time | Yardstick | Times faster |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        for name, time_case in CASES.items():
            if not keywords or any(keyword in name for keyword in keywords):
                print(format_row(name, *time_case()), flush=True)
