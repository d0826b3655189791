"""Round-robin tournaments in two-seat markets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from compete_env._core.checks import check_int
from compete_env.agents.factory import instantiate_template, validate_templates
from compete_env.agents.labels import deduplicate_names, format_label
from compete_env.agents.protocols import AgentError, get_agent_name, is_policy
from compete_env.agents.stacking.scheduler import get_stack_device
from compete_env.data import Dataset, Preferences, resolve_data
from compete_env.envs.games import GAMES, create_evaluation_game, create_game, get_default_game_id
from compete_env.envs.pettingzoo import MarketEnv
from compete_env.envs.players.play import play
from compete_env.experiments.analysis.standings import Standings
from compete_env.experiments.batching import Batching
from compete_env.experiments.grid import Grid, check_grid_size, label_values
from compete_env.experiments.runner import ExecutionOptions, execute_plan
from compete_env.experiments.runs import Run, build_table
from compete_env.experiments.storage.resume import Plan, build_shared_settings
from compete_env.market.base import Market
from compete_env.market.competition import compete, create_market
from compete_env.market.many import compete_many
from compete_env.market.result import Result
from compete_env.market.streams import derive_episode_keys, resolve_seed
from compete_env.market.values import get_members

if TYPE_CHECKING:
    import pandas as pd

_SEAT_COLUMNS = ("first", "second")


def tournament(
    data: Dataset | Preferences | str,
    agents: Mapping[str, Any] | Iterable[Any],
    *,
    env: str | None = None,
    rounds: int | None = None,
    replicates: int = 10,
    seed: int | None = 0,
    out: str | PathLike[str] | None = None,
    n_jobs: int = -1,
    cluster: Any = None,
    progress: bool = True,
    trust_saved: bool = False,
    **rules: Any,
) -> Standings:
    """Play every pair of agents in a two-seat market, and rank the agents.

    In each replicate, each pair plays twice with the same seed, once in each seat order. All pairs therefore
    face the same users, and the effect of a seat's seed set cancels. Agents are ranked by their mean market
    share, or by their mean reward in an environment whose seats do not predict or recommend.

    Args:
        data: A `Dataset` or the name of a data set, or a `Preferences` matrix for the recommender market.
        agents: Two or more templates, factories or policies, as a dict by name or as a list. The agents of a
            list are named after their classes, with a number if a class repeats. Saved games are identified
            by these names, so pass a dict if you will add agents to a saved tournament.
        env: The ID of the environment in which policies play. By default it is the environment of a baseline
            in `agents`. If there is none, but there is a learner or a trained model, it is the prediction or
            recommendation environment. Otherwise policies require this argument.
        rounds: The number of users in each game. The default is 2,000, or all available users if they are
            fewer. In an environment it is the default episode length, which is 200 for pricing and strategy.
        replicates: The number of seeds, over which the confidence intervals are computed. With n agents, each
            replicate has n(n - 1) games.
        seed: The root seed, from which each replicate's seed is derived. None draws one, which the title of
            the result shows.
        out: The results directory, in which each run is saved when it ends. A repeated call resumes. By
            default nothing is saved.
        n_jobs: The number of worker processes. -1 is one for each core, and 1 is the calling process.
        cluster: A Dask scheduler address, cluster or `Client` to use instead of local processes.
        progress: Whether to show a progress bar in a terminal or a notebook.
        trust_saved: Whether to reuse the runs in `out` without checking them, as for `study`.
        **rules: The fields of `PredictionRules` or `RecommendationRules`, or the settings of `env`. If any
            entrant is a policy, the games use the held-out users unless you pass `split="train"`.

    Returns:
        The `Standings`, with the ranking, the results of each pair and the table of games.

    Raises:
        AgentError: If an agent raises an exception or returns an invalid value. The tournament stops at the
            first failed game, and the message names its players and seed.
        TypeError: If a rule is unknown, or an entrant cannot play in this market.
        ValueError: If there are fewer than two agents, `env` cannot be inferred, `rounds` exceeds the
            available users, or a game fails for another reason. Also if the games in `out` belong to another
            tournament or fail their check.

    Example:
        >>> import compete_env as ce
        >>> agents = {"1-NN": ce.KNN(1), "25-NN": ce.KNN(25)}
        >>> standings = ce.tournament("digits", agents, rounds=100, replicates=3, n_jobs=1)
        >>> standings.ranking["rank"].to_dict()
        {'1-NN': 1, '25-NN': 2}
    """
    if isinstance(data, str) and data in GAMES:
        raise ValueError(
            f'data must be a data set such as "digits", got an environment id: pass env={data!r} instead'
        )
    entrants = assign_entrant_names(agents)
    seed = resolve_seed(seed)
    data = resolve_data(data)
    check_grid_size([entrants, range(len(entrants) - 1)], replicates)
    env = env or _infer_environment_id(data, entrants)
    if env:
        plan, market, rounds = _create_environment_plan(env, data, entrants, rounds, rules)
    else:
        plan, market, rounds = _create_market_plan(data, entrants, rounds, rules)
    options = ExecutionOptions(replicates, seed, out, n_jobs, cluster, progress, trust_saved)
    runs = execute_plan(plan, options, stop_at_failure=True)
    for run in runs:
        if run.error:
            raise _make_game_error(run)
    settings = market.rules.format_settings(
        f"{rounds:,} rounds a game", f"replicates={replicates}", f"seed={seed}"
    )
    subject = f"{data.name} in {env}" if env else data.name
    return Standings(title=f"{subject}: {settings}", games=_build_games_table(runs))


def assign_entrant_names(agents: Any) -> dict[str, Any]:
    """Return the templates in `agents` by name.

    A mapping keeps its keys. The items of a list are named by class, with a number if a class repeats.

    Raises:
        ValueError: There are fewer than two agents.
    """
    templates = validate_templates(agents)
    if len(templates) < 2:
        raise ValueError(f"a comparison needs at least two agents, got {len(templates)}")
    if isinstance(agents, Mapping):
        return templates
    names = [
        get_agent_name(template if is_policy(template) else instantiate_template(template))
        for template in templates.values()
    ]
    return dict(zip(deduplicate_names(names), templates.values()))


def check_entrants[T](entrants: dict[str, Any], check: Callable[[Any], T]) -> dict[str, T]:
    """Return `check` of each of `entrants` by name, and add that name to a TypeError or ValueError."""
    results = {}
    for name, template in entrants.items():
        try:
            results[name] = check(template)
        except (TypeError, ValueError) as error:
            error_class = TypeError if isinstance(error, TypeError) else ValueError
            raise error_class(f"{name} cannot enter: {error}") from error
    return results


def _make_game_error(run: Run) -> Exception:
    """Return an exception that names the players and the seed of the failed `run`."""
    class_name, _, message = run.error.partition(": ")
    error_class = AgentError if class_name == "AgentError" else ValueError
    players = f"{run.settings['first']} against {run.settings['second']}"
    error = error_class(f"{players}, seed={run.seed}: {message}")
    error.add_note(run.traceback)
    return error


def _build_games_table(runs: list[Run]) -> pd.DataFrame:
    """Return one row per seat of each of `runs`, with `agent` and `rival` columns."""
    games = build_table(sorted(runs, key=lambda run: run.replicate), _SEAT_COLUMNS)
    first = games.pop("first")
    second = games.pop("second")
    is_first_seat = games["seat"] == 0
    games.insert(0, "agent", first.where(is_first_seat, second))
    games.insert(1, "rival", second.where(is_first_seat, first))
    return games


def _infer_environment_id(data: Any, entrants: dict[str, Any]) -> str | None:
    """Return the default `env` for `entrants`, or None if none of them is a policy."""
    members = [member for entrant in entrants.values() for member in get_members(entrant)]
    policies = list(filter(is_policy, members))
    for policy in policies:
        if hasattr(policy, "supported_env_id"):
            return policy.supported_env_id
    has_model = any(getattr(policy, "observation_space", None) is not None for policy in policies)
    if len(policies) == len(members) and not has_model:
        raise ValueError(f"env cannot be inferred from these policies: pass env=, one of {', '.join(GAMES)}")
    if not policies:
        return None
    return get_default_game_id(data)


def _create_market_plan(
    data: Any, entrants: dict[str, Any], rounds: int | None, rules: dict[str, Any]
) -> tuple[Plan, Market, int]:
    """Return the plan, the market and the round count for `entrants` that play through `compete`."""
    market = create_market(data, 2, rules)
    rounds = market.validate_rounds(rounds)
    market.reset(derive_episode_keys(0), rounds)
    stack_devices = check_entrants(
        entrants, lambda template: get_stack_device(template, market.create_agent(template, 0))
    )
    defaults = {rule.name: format_label(rule.default) for rule in fields(market.rules)}
    plan = Plan(
        name="Tournament",
        function=partial(_play_market_game, data, rounds),
        grid=_build_grid(entrants, vars(market.rules), columns=rules, defaults=defaults),
        shared_settings=build_shared_settings("tournament", data, rounds),
        data_summary=data.summary(),
        batching=Batching(partial(_play_market_games, data, rounds), stack_devices, _SEAT_COLUMNS),
    )
    return plan, market, rounds


def _create_environment_plan(
    env_id: str, data: Any, entrants: dict[str, Any], rounds: int | None, settings: dict[str, Any]
) -> tuple[Plan, Market, int]:
    """Return the plan, the market and the round count for `entrants` that play in environment `env_id`."""
    for name in settings.keys() & {"n_agents", "max_cycles"}:
        raise ValueError(
            f"a tournament has two seats and takes rounds=, not {name}: see payoffs for more seats"
        )
    game_settings = {"data": data, "n_agents": 2, **settings}
    if any(is_policy(member) for entrant in entrants.values() for member in get_members(entrant)):
        game_settings["max_cycles"] = None if rounds is None else check_int("rounds", rounds, 1)
        game = create_evaluation_game(env_id, game_settings, "rounds")
        # A results directory records the split only if it differs from the environment's default.
        settings = {name: value for name, value in settings.items() if name != "split"}
        if game.has_test_split and game.market.split == "test":
            settings["split"] = "test"
    else:
        game = create_game(env_id, game_settings)
    rounds = game.rounds if rounds is None else game.market.validate_rounds(rounds)
    check_entrants(entrants, partial(game.check_player, 0))
    environment_settings = {"env": env_id, "settings": ", ".join(sorted(settings))}
    plan = Plan(
        name="Tournament",
        function=partial(_play_environment_game, env_id, data, rounds),
        grid=_build_grid(entrants, settings, columns=settings, defaults={}),
        shared_settings=build_shared_settings("tournament", data, rounds) | environment_settings,
        data_summary=data.summary(),
    )
    return plan, game.market, rounds


def _build_grid(
    entrants: dict[str, Any], settings: dict[str, Any], columns: Iterable[str], defaults: dict[str, Any]
) -> Grid:
    """Return the grid of ordered pairs of distinct `entrants`, with constant `settings`."""
    values: dict[str, Any] = dict.fromkeys(_SEAT_COLUMNS, entrants)
    values |= {name: label_values(name, [value]) for name, value in settings.items()}
    return Grid(
        values,
        columns=[*_SEAT_COLUMNS, *columns],
        axes=set(_SEAT_COLUMNS),
        defaults=defaults,
        distinct_settings=_SEAT_COLUMNS,
    )


def _play_market_game(data: Any, rounds: int, first: Any, second: Any, **settings: Any) -> pd.DataFrame:
    """Play `first` against `second` through `compete`, and return one row per seat."""
    return _build_seat_rows(compete(data, [first, second], rounds=rounds, **settings))


def _play_market_games(
    data: Any, rounds: int, first: Any, second: Any, seeds: Sequence[int], **rules: Any
) -> list[pd.DataFrame]:
    """Return what `_play_market_game` does for each of `seeds`, whose runs are trained together."""
    results = compete_many(data, [first, second], rounds=rounds, seeds=seeds, progress=False, **rules)
    return list(map(_build_seat_rows, results))


def _play_environment_game(
    env_id: str, data: Any, rounds: int, first: Any, second: Any, seed: int, **settings: Any
) -> pd.DataFrame:
    """Play `first` against `second` in environment `env_id`, and return one row per seat."""
    game = create_game(env_id, {"data": data, "n_agents": 2, "max_cycles": rounds, **settings})
    result = play(MarketEnv(game), [first, second], seed=seed)
    rows = _build_seat_rows(result)
    return rows if game.accepts_learners else rows.assign(reward=result.rewards)


def _build_seat_rows(result: Result) -> pd.DataFrame:
    """Return the measures of the two seats in `result`."""
    import pandas as pd

    columns = {"seat": [0, 1], "share": result.market_share, "user_quality": result.user_quality}
    if result.data.task != "generation":  # It would call each model on every held-out user, in every game.
        columns["population_quality"] = result.population_quality
    return pd.DataFrame(columns | {"served": result.served})
