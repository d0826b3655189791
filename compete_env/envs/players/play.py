"""Runs complete episodes through an environment's `reset` and `step`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, parallel_to_aec_wrapper
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from compete_env._core.checks import check_int
from compete_env.agents.factory import is_built_in, validate_templates
from compete_env.agents.labels import describe_agents, format_seat_labels
from compete_env.envs.episodes import MAX_EPISODES, build_episode_table, play_episodes
from compete_env.envs.pettingzoo import GuardedAECEnv, MarketAECEnv, MarketEnv
from compete_env.envs.players.adapters import BuiltInPlayers, PolicyPlayer
from compete_env.envs.players.policy_runner import is_policy_player
from compete_env.envs.runner import GameRunner
from compete_env.market.result import Result
from compete_env.market.streams import derive_episode_keys, derive_market_seeds, resolve_seed

if TYPE_CHECKING:
    import pandas as pd

type Players = Iterable[Any] | Mapping[str, Any]
_PASS_THROUGH_WRAPPERS = (GuardedAECEnv, MarketAECEnv, parallel_to_aec_wrapper, OrderEnforcingWrapper)


@overload
def play(env: Any, agents: Players, *, seed: int | None = None) -> Result: ...
@overload
def play(env: Any, agents: Players, *, seed: int | None = None, episodes: int) -> pd.DataFrame: ...
def play(env: Any, agents: Players, *, seed: int | None = None, episodes: int | None = None) -> Any:
    """Run an episode of an environment, or many, with an agent or a policy in each seat.

    For the same agents, rules and seed, an episode has the same winners as `compete`. Custom agents receive
    only their observations and the infos of `reset`, as do built-in agents in a wrapped environment. In an
    unwrapped one, built-in agents receive the same data through a faster path.

    Args:
        env: One of this package's PettingZoo environments, parallel or AEC. If it has wrappers, their
            actions, observations, rewards and end flags apply, also to `Result.rewards`.
        agents: An agent, a policy or a `OneOf` for each seat, as a list or a dict by name. An environment
            whose seats own learners accepts only policies, and its result's `agents` are the learners.
        seed: The episode's seed. If None, one is drawn and stored in `Result.seed`.
        episodes: The number of episodes to run in a vector, up to 1,000,000, or None for one episode with a
            full result. The first is the episode of `seed`. The episodes of different seeds are independent.

    Returns:
        A `Result`. With `split="test"`, its population measures exclude the users that arrived in the
        episode, and are NaN if all of them did.

        With `episodes`, a frame with a row for each `episode` and `seat`. It has the seat's total `reward`
        and market `share`, the market's `user_quality`, `served` and `user_surplus`, and the `seed` that
        replays the episode through `play`.

    Raises:
        TypeError: If `env` is not from this package, if it is wrapped and `episodes` is set, or if a player
            cannot play this environment.
        ValueError: If the number of `agents` differs from the number of seats, a policy declares other spaces
            than the environment's, or a wrapper ends the episode for only some seats.

    Example:
        >>> import compete_env as ce
        >>> env = ce.strategy_env(n_agents=2, max_cycles=100)
        >>> players = [ce.baselines.Always(), ce.baselines.Never()]
        >>> ce.play(env, players, seed=0).rewards.tolist()
        [75.0, 0.0]
        >>> ce.play(env, players, seed=0, episodes=10).shape
        (20, 8)
    """
    unwrapped = getattr(env, "unwrapped", None)
    if not isinstance(unwrapped, MarketEnv):
        raise TypeError(
            "env must be a parallel_env, recommendation_env, strategy_env or pricing_env, or the result of "
            f"pettingzoo.make for one of this package's ids, got {env!r}"
        )
    while type(env) in _PASS_THROUGH_WRAPPERS:
        env = env.env
    if isinstance(env, AECEnv):
        env = aec_to_parallel_wrapper(env)
    game = unwrapped.game
    templates = validate_templates(agents)
    seed = resolve_seed(seed)
    if len(templates) != len(env.possible_agents):
        raise ValueError(
            f"the environment has {len(env.possible_agents)} seats, but {len(templates)} agents were given"
        )
    if templates.keys() == set(env.possible_agents):
        templates = {name: templates[name] for name in env.possible_agents}
    for seat, template in enumerate(templates.values()):
        game.check_player(seat, template)

    if episodes is None:
        return _play_episode(env, game, templates, seed)
    if not _is_unmodified(env):
        raise TypeError(
            f"episodes={episodes!r} runs in a vector, which would skip the environment's wrappers: "
            "pass env.unwrapped, or omit episodes"
        )
    keys = derive_episode_keys(seed, check_int("episodes", episodes, 1, MAX_EPISODES))
    statistics = play_episodes(game, list(templates.values()), keys)
    return build_episode_table(statistics, list(templates), derive_market_seeds(seed, episodes))


def _play_episode(env: Any, game: GameRunner, templates: dict[str, Any], seed: int) -> Result:
    """Run the episode of `seed` in `env`, which presents `game`, with one of `templates` in each seat."""
    observations, infos = env.reset(seed=seed)
    market = game.market
    seat_names = env.possible_agents
    templates = {
        name: template if is_policy_player(template) else market.draw_template(template, seat)
        for seat, (name, template) in enumerate(templates.items())
    }
    # A wrapper may change the observations, so only an unmodified environment permits the fast path.
    is_unmodified = _is_unmodified(env)
    players: dict[str, Any] = {}
    built_in_agents = {}
    for seat, (name, template) in enumerate(zip(seat_names, templates.values())):
        if is_unmodified and is_built_in(template):
            built_in_agents[seat] = market.create_agent(template, seat)
        elif is_policy_player(template):
            players[name] = PolicyPlayer(game, seat, template)
        else:
            players[name] = game.create_agent_player(seat, template, infos[name])
    agents = [
        built_in_agents[seat] if seat in built_in_agents else players[name].agent
        for seat, name in enumerate(seat_names)
    ]
    labels = format_seat_labels(templates, describe_agents(templates.values(), agents))
    built_in_players = BuiltInPlayers(game, built_in_agents, seat_names)

    wrapper = None if is_unmodified else _WrapperDriver(env, game)
    episode = wrapper or env
    while episode.agents:
        actions = built_in_players.act()
        for name, player in players.items():
            if (action := player.act(observations[name])) is not None:
                actions[name] = action
        observations = episode.step(actions)[0]
        built_in_players.learn()
        for name, player in players.items():
            player.learn(observations[name])

    for seat, agent in built_in_players.learners.export_agents().items():
        agents[seat] = agent
    if exported := game.export_learners():
        agents, learner_templates = exported
        labels = format_seat_labels(templates, describe_agents(learner_templates, agents))
    rewards = wrapper.returns if wrapper else game.get_statistics()["rewards"][0]
    return replace(Result.from_market(market, agents, labels, seed), rewards=rewards)


def _is_unmodified(env: Any) -> bool:
    """Return whether `env` has no wrapper, subclass or patched method that could change its episodes."""
    return type(env) is MarketEnv and vars(env).keys().isdisjoint({"reset", "step"})


class _WrapperDriver:
    """Steps the wrapped `env` of `game`, and tracks the rewards and end flags that the wrapper reports.

    Attributes:
        returns: Each seat's total reward so far.
    """

    def __init__(self, env: Any, game: GameRunner) -> None:
        self._env = env
        self._seat_names = env.possible_agents
        self._is_done = False
        # Wrappers expect an action from every seat, including those whose action the game ignores.
        action = 0 if game.n_actions > 0 else np.zeros(game.action_width, np.float32)
        self._default_actions = dict.fromkeys(self._seat_names, action)
        self.returns = np.zeros(len(self._seat_names))

    @property
    def agents(self) -> list[str]:
        """The names of the seats whose episode has not ended."""
        return [] if self._is_done else self._env.agents

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        """Return the result of the environment's `step` with `actions`."""
        transition = self._env.step(self._default_actions | actions)
        _, rewards, terminations, truncations, _ = transition
        self.returns += [rewards.get(name, 0) for name in self._seat_names]
        done_names = [name for name in self._seat_names if terminations.get(name) or truncations.get(name)]
        self._is_done = bool(done_names)
        if done_names and done_names != self._seat_names:
            raise ValueError(
                f"a wrapper ended the episode for only {done_names}, but all seats must end together: "
                "use Competition.leave to remove a seat"
            )
        return transition
