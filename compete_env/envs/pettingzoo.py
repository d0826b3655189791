"""The PettingZoo environments."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from gymnasium.spaces import Space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from compete_env._core.checks import check_memory
from compete_env.agents.protocols import format_seat_name
from compete_env.data import Dataset, Preferences
from compete_env.envs.games import GAMES
from compete_env.envs.games.prediction import PredictionGame
from compete_env.envs.games.pricing import DEFAULT_PRICES, PricingGame
from compete_env.envs.games.recommendation import RecommendationGame
from compete_env.envs.games.strategy import StrategyGame
from compete_env.envs.runner import GameRunner
from compete_env.envs.settings import GameSettingsGuard, check_reset_options, protect_environment_settings
from compete_env.envs.single_market import SingleMarketMixin
from compete_env.market.rule_types import (
    PredictionRuleArguments,
    PricingRuleArguments,
    RecommendationRuleArguments,
    StrategyRuleArguments,
)
from compete_env.market.streams import AGENTS, WRAPPERS, create_generator, get_reset_keys

type Observations = dict[str, np.ndarray]
type Infos = dict[str, dict[str, Any]]
_SCALAR_TYPES = {int, float, np.int64, np.int32, np.float64, np.float32}
_AEC_RESET_ATTRIBUTES = (
    *("agents", "agent_selection", "rewards", "terminations", "truncations", "infos"),
    *("new_agents", "new_values"),
)
_AEC_ATTRIBUTES = {
    *("game", "label_names", "layout", "np_random", "task"),
    *("action_masks", "create_rng", "seed_set", "statistics"),
}


def parallel_env(
    data: Dataset | str = "digits",
    *,
    n_agents: int = 4,
    max_cycles: int | None = None,
    split: str = "train",
    show_seeds: bool = False,
    render_mode: str | None = None,
    **rules: Unpack[PredictionRuleArguments],
) -> "MarketEnv":
    """Create `compete_env/Prediction-v0`, in which each seat predicts the target of every user.

    In each round a user arrives, every seat makes a prediction, and the user selects one seat by a softmax
    over the qualities of the predictions. By default only that seat receives the user's labeled sample. This
    is the market of `compete`, with the predictions as actions. The data must be a dense numeric table with
    labels or numbers as targets, so convert text or images with `Dataset.transform_inputs`.

    Actions:
        The action is the prediction for the user in `x`. Its space depends on the task.

        - Classification has `Discrete(n_classes)`, and the action is a label.
        - Regression has a `Box` of shape (1,). It spans the training targets, but any finite number is valid.
        - With `quality="brier"` or `quality="log"`, the space is `Box(0, 1, (n_classes,))`, and the action
          has a weight for each class. The weights are normalized to probabilities, and all zeros count as
          equal weights.

    Observations:
        A float32 `Box` with these fields, in this order. The bounds of a feature are the lowest and the
        highest value of all features, extended to include 0 and 1. The same holds for a numeric target.

        - `x` (`n_features` values, within the features' bounds): The next user's features. If no user is
          left, it repeats the last user.
        - `won` (0 or 1): Whether this seat won the last round.
        - `has_data` (0 or 1): Whether the last round delivered a sample to this seat. It can differ from
          `won` under the rules `feedback`, `feedback_rate`, `delay` and `alliances`.
        - `data_x` (`n_features` values, within the features' bounds): That sample's features, or zeros.
        - `data_y` (`n_classes` values of 0 or 1, or one value within the targets' bounds): That sample's
          one-hot label or numeric target, or zeros.

        The global `state()` has the next user's `x` and `y`, and each seat's `market_share`.

    Rewards:
        The selected seat receives 1, or `price - cost` if the rule `price` is set. The other seats receive 0.
        With `reward="probability"`, each seat receives the expected value of that.

    End:
        The episode is truncated after `max_cycles` rounds, or earlier if no user is left. The final
        observation has the sample of the last round.

    Infos:
        The info that `reset` gives to each seat has its seed set, which is its initial training data, as
        `seed_X` and `seed_y`. `env.seed_set(agent)` also returns it.

    Args:
        data: A `Dataset`, or a name that `load` accepts.
        n_agents: The number of seats.
        max_cycles: The maximum number of rounds in an episode. The default is 2,000, or all the rounds of
            `Phases`.
        split: "train", or "test" to draw the users from the held-out rows. Evaluate a trained policy with
            "test", because it can memorize the training rows across episodes.
        show_seeds: Whether the first observations present the seed set, one sample in each, with `x` all
            zeros. The steps that follow them ignore their actions, give no reward and do not count towards
            `max_cycles`. Otherwise a policy never observes its seed set.
        render_mode: "human", "ansi", "rgb_array" or None. See `MarketEnv.render`.
        **rules: The market's rules, such as `alpha`, which `PredictionRules` describes. `permute_labels=True`
            makes each episode a new task.

    Returns:
        A `MarketEnv`, which is a PettingZoo parallel environment.

    Raises:
        TypeError: If `data` is not a `Dataset` or the name of one, or a keyword is not a rule of this market.
        ValueError: If a value is invalid, `data` has raw inputs or is for generation, or `feedback="iid"`
            would use up the rows before `max_cycles`.

    Versions:
        - v0: The initial version.

    Example:
        >>> import compete_env as ce
        >>> env = ce.parallel_env("digits", n_agents=2, max_cycles=100)
        >>> observations, infos = env.reset(seed=0)
        >>> env.layout
        Layout(x=0:64, won=64:65, has_data=65:66, data_x=66:130, data_y=130:140)
        >>> observations, rewards, *_ = env.step({"agent_0": 3, "agent_1": 7})
        >>> sum(rewards.values())
        1.0
    """
    game = PredictionGame(
        data, n_agents=n_agents, max_cycles=max_cycles, split=split, show_seeds=show_seeds, **rules
    )
    return MarketEnv(game, render_mode)


def recommendation_env(
    preferences: Preferences | str | Callable[..., Any] | None = None,
    *,
    n_agents: int = 4,
    max_cycles: int | None = None,
    permute_items: bool = False,
    render_mode: str | None = None,
    **rules: Unpack[RecommendationRuleArguments],
) -> "MarketEnv":
    """Create `compete_env/Recommendation-v0`, in which the seat that a user chooses recommends an item.

    A fixed population of users visits repeatedly. In each round one user chooses a seat by the rule `choice`,
    which depends on their past clicks at each seat. That seat recommends an item, and the user clicks it with
    the probability in `preferences`. By default only that seat observes the outcome.

    Actions:
        The space is `Discrete(n_items)`, and the action is the item to recommend. Only the chosen seat's
        action is used. The other seats may omit theirs, and their action masks allow only action 0.

    Observations:
        A float32 `Box` with these fields, in this order. Every value is 0 or 1.

        - `chosen` (1 value): Whether the next user chose this seat.
        - `user` (`n_users` values): That user as a one-hot vector, or zeros if they chose another seat.
        - `has_data` (1 value): Whether the last round delivered its outcome to this seat.
        - `data_user` (`n_users` values): The user of that outcome as a one-hot vector, or zeros.
        - `data_item` (`n_items` values): The item of that outcome as a one-hot vector, or zeros.
        - `click` (1 value): Whether the user clicked that item, or 0 without an outcome.

        The global `state()` has the next `user`, their click probabilities as `preferences`, the `chosen`
        seat, and each seat's `market_share`.

    Rewards:
        The chosen seat receives 1, or with `reward="click"` the click, which is 0 or 1. The other seats
        receive 0.

    End:
        The episode is truncated after `max_cycles` rounds. With the rule `seed_size`, it begins with that
        many free users for each seat. Their steps give no reward, and do not count towards `max_cycles`.

    Args:
        preferences: The click probabilities, as `Preferences` or a name such as "movielens-100k". The default
            is `Preferences.low_rank()`. A function, such as `Preferences.low_rank` itself, draws new ones for
            each episode. It is called with `seed=`, and returns `Preferences` or a matrix, always of the same
            shape. The `data` of the result of `play` then has that episode's preferences.
        n_agents: The number of seats.
        max_cycles: The number of rounds in an episode. The default is 2,000.
        permute_items: Whether each episode applies a new random permutation to the item indices.
        render_mode: "human", "ansi", "rgb_array" or None. See `MarketEnv.render`.
        **rules: The market's rules, such as `choice`, which `RecommendationRules` describes.

    Returns:
        A `MarketEnv`, which is a PettingZoo parallel environment.

    Raises:
        TypeError: If `preferences` is a `Dataset`, or a keyword is not a rule of this market.
        ValueError: If a value is invalid.

    Versions:
        - v0: The initial version.

    Example:
        >>> import compete_env as ce
        >>> env = ce.recommendation_env(n_agents=2, max_cycles=100)
        >>> observations, infos = env.reset(seed=0)
        >>> (chosen,) = [agent for agent in env.agents if env.layout.split(observations[agent])["chosen"]]
        >>> observations, rewards, *_ = env.step({chosen: 5})
        >>> rewards[chosen]
        1.0
    """
    game = RecommendationGame(
        preferences, n_agents=n_agents, max_cycles=max_cycles, permute_items=permute_items, **rules
    )
    return MarketEnv(game, render_mode)


def strategy_env(
    data: Dataset | str = "digits",
    *,
    learner: Any = None,
    n_agents: int = 4,
    max_cycles: int | None = None,
    split: str = "train",
    render_mode: str | None = None,
    **rules: Unpack[StrategyRuleArguments],
) -> "MarketEnv":
    """Create `compete_env/Strategy-v0`, in which each seat decides whether to compete for the next user.

    Each seat owns a learner, which predicts and trains by itself. In each round a seat abstains, or pays
    `entry_cost` to offer its learner's prediction. The user selects among the seats that entered, by a
    softmax over quality, and the winner's learner receives the user's sample. If no seat enters, the user is
    unserved. A seat with a `budget` can also bid, which wins the user regardless of quality.

    Actions:
        The space is `Discrete(2)`, or `Discrete(3)` if any seat has a `budget`.

        - 0: Abstain.
        - 1: Enter.
        - 2: Bid. If seats with remaining budget bid, the winner is drawn uniformly from them, and spends one
          unit of its budget. For a seat without remaining budget, this action is masked and counts as 1.

    Observations:
        A float32 `Box` with these fields, in this order. Each is one value from 0 to 1 that the firm could
        know by itself. `MarketBatch` has the exact definitions of the first three.

        - `confidence`: The learner's confidence in its prediction for the next user.
        - `entropy`: The normalized entropy of that prediction.
        - `novelty`: The distance from the next user to the learner's nearest sample, where 0 is a known
          input.
        - `data`: The learner's number of samples, divided by `seed_size` plus the episode's rounds.
        - `budget`: The remaining fraction of the seat's budget, or 0 if it has none.
        - `share`: The seat's share of about the last 20 users.
        - `time_left`: The remaining fraction of the episode.

        The global `state()` has the next user's `x` and `y`, each seat's `market_share`, `data` and `budget`,
        and `time_left`.

    Rewards:
        The winner receives 1, or `price - cost` if the rule `price` is set. Each seat that enters or bids
        pays `entry_cost`, whether it wins or not. A seat that abstains receives 0.

    End:
        The episode terminates after `max_cycles` rounds, or earlier if no user is left.

    Args:
        data: A `Dataset`, or a name that `load` accepts.
        learner: The predictor of which each seat gets a copy, a `PerAgent` with one for each seat, or a
            `OneOf` from which each seat draws one in each episode. The default is `KNN()`.
        n_agents: The number of seats.
        max_cycles: The maximum number of rounds in an episode. The default is 200, or all the rounds of
            `Phases`.
        split: "train", or "test" to draw the users from the held-out rows, for evaluation.
        render_mode: "human", "ansi", "rgb_array" or None. See `MarketEnv.render`.
        **rules: The market's rules, which `StrategyRules` describes. They are those of the prediction market,
            and `entry_cost=0.25` and `budget=0`, either of which may be a `PerAgent`. A function as
            `feedback` and `evaluate_losers=False` are not supported.

    Returns:
        A `MarketEnv`, which is a PettingZoo parallel environment.

    Raises:
        TypeError: If `data` is not a `Dataset` or the name of one, or a keyword is not a rule of this market.
        ValueError: If a value is invalid, or `data` is not a dense numeric table with labels or numbers.

    Versions:
        - v0: The initial version.

    Example:
        >>> import compete_env as ce
        >>> env = ce.strategy_env(n_agents=2, entry_cost=0.25)
        >>> observations, infos = env.reset(seed=0)
        >>> observations, rewards, *_ = env.step({"agent_0": 1, "agent_1": 0})
        >>> rewards
        {'agent_0': 0.75, 'agent_1': 0.0}
    """
    game = GAMES[StrategyGame.id](
        data, learner=learner, n_agents=n_agents, max_cycles=max_cycles, split=split, **rules
    )
    return MarketEnv(game, render_mode)


def pricing_env(
    data: Dataset | str = "digits",
    *,
    learner: Any = None,
    n_agents: int = 2,
    prices: Iterable[float] | None = DEFAULT_PRICES,
    max_cycles: int | None = None,
    split: str = "train",
    render_mode: str | None = None,
    **rules: Unpack[PricingRuleArguments],
) -> "MarketEnv":
    """Create `compete_env/Pricing-v0`, in which each seat posts a price to the next user.

    Each seat owns a learner, which predicts and trains by itself. In each round the seats post their prices
    simultaneously, before they know whether their predictions are correct. The user selects a seat, or the
    `outside_option` of not buying, by a softmax over quality minus price. The winner's learner receives the
    user's sample, so a low price also acquires data and withholds it from the rivals.

    Actions:
        The space is `Discrete(len(prices))`, and the action is an index into `prices`. With the default
        `prices`, action 7 is the price 0.7.

        With `prices=None`, the space is a `Box` of shape (1,), and the action is the price. Any finite number
        is valid. The box spans from the lowest `cost` to the quality of a perfect prediction minus
        `outside_option`. If that upper bound is not above the cost or is unknown, as with a custom `quality`
        or without an outside option, it is the cost plus 1.

    Observations:
        A float32 `Box` with these fields, in this order. `MarketBatch` has the exact definitions of the first
        three.

        - `confidence` (0 to 1): The learner's confidence in its prediction for the next user.
        - `entropy` (0 to 1): The normalized entropy of that prediction.
        - `novelty` (0 to 1): The distance from the next user to the learner's nearest sample, where 0 is a
          known input.
        - `data` (0 to 1): The learner's number of samples, divided by `seed_size` plus the episode's rounds.
        - `share` (0 to 1): The seat's share of about the last 20 users.
        - `time_left` (0 to 1): The remaining fraction of the episode.
        - `last_prices` (`n_agents` values, from 0 or a negative lowest price to the highest price): The
          prices of the last round in cyclic seat order, starting with this seat's. Before the first round,
          all are the highest price of the action space. With `prices=None` the bounds are ±1e6, and prices
          beyond them are clipped.

        The global `state()` has the next user's `x` and `y`, each seat's `market_share`, `confidence`, `data`
        and `last_prices`, and `time_left`.

    Rewards:
        The winner receives its price minus `cost`, which is 0 by default. The other seats receive 0, as do
        all seats if the user takes the outside option.

    End:
        The episode terminates after `max_cycles` rounds, or earlier if no user is left.

    Args:
        data: A `Dataset`, or a name that `load` accepts.
        learner: The predictor of which each seat gets a copy, a `PerAgent` with one for each seat, or a
            `OneOf` from which each seat draws one in each episode. The default is `KNN()`.
        n_agents: The number of seats.
        prices: The price levels in increasing order, or None for continuous prices. The default is 0, 0.1,
            ..., 1.
        max_cycles: The maximum number of rounds in an episode. The default is 200, or all the rounds of
            `Phases`.
        split: "train", or "test" to draw the users from the held-out rows, for evaluation.
        render_mode: "human", "ansi", "rgb_array" or None. See `MarketEnv.render`.
        **rules: The market's rules, which `PricingRules` describes. They are those of the prediction market
            without `price`, and with the defaults `alpha=8` and `outside_option=0`. That outside option is on
            the scale of accuracy. For regression, and for a Brier, log or custom `quality`, you must pass
            `outside_option`, as the quality of not buying or as None if every user must buy. A custom
            `choice` receives each seat's quality minus its price. A function as `feedback` and
            `evaluate_losers=False` are not supported.

    Returns:
        A `MarketEnv`, which is a PettingZoo parallel environment.

    Raises:
        TypeError: If `data` is not a `Dataset` or the name of one, or a keyword is not a rule of this market.
        ValueError: If a value is invalid, a required `outside_option` is missing, or `data` is not a dense
            numeric table with labels or numbers.

    Versions:
        - v0: The initial version.

    Example:
        >>> import compete_env as ce
        >>> env = ce.pricing_env(cost=0.1)
        >>> observations, infos = env.reset(seed=0)
        >>> observations, rewards, *_ = env.step({"agent_0": 7, "agent_1": 5})
        >>> env.layout.split(observations["agent_1"])["last_prices"]
        array([0.5, 0.7], dtype=float32)
    """
    game = GAMES[PricingGame.id](
        data, learner=learner, n_agents=n_agents, prices=prices, max_cycles=max_cycles, split=split, **rules
    )
    return MarketEnv(game, render_mode)


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """Create `compete_env/Prediction-v0` with PettingZoo's AEC API, in which the seats act in turn.

    For the AEC form of any other environment, call `pettingzoo.make("aec", id, ...)`.

    Args:
        *args: The positional arguments of `parallel_env`.
        **kwargs: The keyword arguments of `parallel_env`.

    Returns:
        A `MarketAECEnv`.
    """
    return MarketAECEnv(parallel_env(*args, **kwargs))


@protect_environment_settings("render_mode")
class MarketEnv(GameSettingsGuard, SingleMarketMixin, ParallelEnv):
    """One market as a PettingZoo parallel environment, in which the caller controls every seat.

    `parallel_env`, `recommendation_env`, `strategy_env`, `pricing_env` and `pettingzoo.make("parallel", id)`
    return it. Behind a wrapper, the members that PettingZoo does not define are on `env.unwrapped`. `pickle`
    and `copy.deepcopy` continue in the middle of an episode. Assigning a setting other than `max_cycles`
    raises an `AttributeError`.

    Args:
        game: The game to step, which those functions create.
        render_mode: "human", "ansi", "rgb_array" or None.

    Attributes:
        possible_agents: The names of the seats, which are "agent_0", "agent_1" and so on.
        agents: The same names during an episode, and otherwise an empty list.
        layout: The `Layout` of an observation. `layout.split(observation)` returns its fields by name.
        state_space: The `Box` of `state()`.
        game: The object that steps the market. `game.state_layout` is the `Layout` of `state()`, and for a
            `Game`, `game.definition` is the instance of its class.
    """

    def __init__(self, game: GameRunner, render_mode: str | None = None) -> None:
        self._attach_game(game, render_mode)
        n_agents = game.market.n_agents
        self.metadata = self._create_metadata() | {"name": game.id, "is_parallelizable": True}
        self.possible_agents = [format_seat_name(seat) for seat in range(n_agents)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, game.layout.create_space())
        self.action_spaces = {agent: game.create_action_space() for agent in self.possible_agents}
        self._seat_indices = {agent: seat for seat, agent in enumerate(self.possible_agents)}
        self._all_false = dict.fromkeys(self.possible_agents, False)
        check_memory("the observations", 8 * n_agents * game.layout.size)
        self._observations = np.empty((1, n_agents, game.layout.size), np.float32)
        shape = (1, n_agents, game.action_width)
        self._action_shapes = [shape] if game.action_width > 1 else [shape, shape[:2]]
        self._protect_game_settings(game)

    @cached_property
    def np_random(self) -> np.random.Generator:
        """A generator for wrappers, such as SuperSuit's `frame_skip_v0`, which follows from the seed.

        Each `reset` replaces it. The market does not use it.
        """
        keys = self.game.market.keys
        return create_generator(keys[0], WRAPPERS) if len(keys) else np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        """Return a seat's observation space.

        Args:
            agent: The seat's name.

        Returns:
            A flat float32 `Box` with finite bounds, which all seats share.
        """
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        """Return a seat's action space.

        Args:
            agent: The seat's name.

        Returns:
            That seat's copy of the space, which can be seeded independently of the others.
        """
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start an episode, with new learners if the seats own any.

        Args:
            seed: The episode's seed. If None, the episode follows from the last seed, so one seed determines
                all later episodes.
            options: Accepted for PettingZoo's API and for wrappers. It must not name a setting.

        Returns:
            The observations and the infos, each a dict by seat name. If a `learner` is a `OneOf`, each info
            has `learner_member`, the index of the member that the seat drew, or -1 for a seat without a
            `OneOf`.

        Raises:
            ValueError: If `options` names a setting, or `seed` is invalid.
        """
        check_reset_options(options, self.game)
        self.game.reset(get_reset_keys(seed, self.game.market.keys, 1))
        self.__dict__.pop("np_random", None)
        self.agents = self.possible_agents.copy()
        if self._renderer:
            self._renderer.reset()
        infos = {agent: self.game.get_reset_info(seat) for agent, seat in self._seat_indices.items()}
        for key, members in self.game.get_member_infos().items():
            for info, member in zip(infos.values(), members[0]):
                info[key] = member
        return self._get_observations(), infos

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Advance the market by one step.

        Args:
            actions: The action of each seat, by name. An action that the game ignores may be omitted. A
                masked action is replaced with the nearest available one.

        Returns:
            The observations, rewards, terminations, truncations and infos, each a new dict by seat name. The
            observations are new arrays, and the infos are empty. All seats end in the same step.

        Raises:
            ValueError: If an action is missing, not finite or out of range. The environment is then
                unchanged.
            RuntimeError: If no episode is running.
        """
        game = self.game
        agents = self.possible_agents
        if not game.is_running:
            game.require_running()
        rewards = dict(zip(agents, game.step(self._convert_actions(actions)).tolist()[0]))
        terminations = self._all_false.copy()
        truncations = self._all_false.copy()
        if not game.is_running:
            terminated, truncated = game.get_end_flags()
            terminations = dict.fromkeys(agents, terminated)
            truncations = dict.fromkeys(agents, truncated)
            self.agents = []
        if self._renderer:
            self._renderer.record_step()
        return self._get_observations(), rewards, terminations, truncations, {agent: {} for agent in agents}

    def seed_set(self, agent: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a seat's initial training data in this episode, for wrappers that drop the infos of `reset`.

        Args:
            agent: The seat's name.

        Returns:
            Copies of the features and the targets, as `(X, y)`.

        Raises:
            TypeError: In the recommendation environment, which has free users instead.
        """
        self.game.require_reset("seed_set")
        return self.game.market.get_seed_set(self._seat_indices[agent])

    def create_rng(self, agent: str) -> np.random.Generator:
        """Create the generator that `compete` passes to the `reset` method of a seat's agent.

        If you step stochastic agents yourself and reset them with it, the episode has the same winners as
        `compete` with the same seed.

        Args:
            agent: The seat's name.

        Returns:
            A new generator at the start of that seat's random stream for the current episode.
        """
        self.game.require_reset("create_rng")
        return create_generator(self.game.market.keys[0], AGENTS, self._seat_indices[agent])

    def action_masks(self) -> dict[str, np.ndarray]:
        """Return which actions are available. A seat whose action is ignored has only action 0.

        Returns:
            A boolean array for each seat, by name. For a `MultiDiscrete` space, it concatenates the masks of
            the components.

        Raises:
            TypeError: If the action space is a `Box`.
        """
        self.game.require_reset("action_masks")
        return dict(zip(self.possible_agents, map(np.ndarray.copy, self.game.get_action_masks()[0])))

    def validate_action(self, agent: str, action: Any) -> Any:
        """Return the `action` of `agent` as a number or an array, or raise a ValueError.

        :meta private:
        """
        game = self.game
        seat = self._seat_indices[agent]
        if action is None and seat not in game.get_acting_seats():
            return 0.0
        if type(action) is int and 0 <= action < game.n_actions:
            return action
        # NumPy would convert an integer beyond 64 bits to an object array.
        array = np.asarray(float(action) if type(action) is int and abs(action) < 1e308 else action)
        if array.size == game.action_width and array.dtype.kind in "iufb":
            values = array.astype(np.float64).ravel()
            if game.is_valid_action(values):
                return values
        raise game.make_action_error(seat, action, f"at round {game.market.t}")

    def _convert_actions(self, actions: Mapping[str, Any]) -> np.ndarray:
        """Convert the dict `actions` to the array that `GameRunner.step` takes."""
        agents = self.possible_agents
        array = self.game.create_actions()
        if self._try_copy_actions(actions, array):
            return array
        if not isinstance(actions, Mapping):
            raise TypeError(f"actions must be a dict from agents to their actions, got {actions!r}")
        if unknown := [agent for agent in actions if agent not in self._seat_indices]:
            raise ValueError(f"there is no agent {unknown[0]!r}: expected {agents[0]} to {agents[-1]}")
        for seat, agent in enumerate(agents):
            array[0, seat] = self.validate_action(agent, actions.get(agent))
        return array

    def _try_copy_actions(self, actions: Any, out: np.ndarray) -> bool:
        """Copy `actions` to `out` and return True if all are scalars or same-shaped arrays: a fast path."""
        seat_indices = self._seat_indices
        buffer = out.ravel().data
        try:
            is_complete = len(actions) == len(seat_indices)
            if len(buffer) == len(seat_indices) and _SCALAR_TYPES.issuperset(map(type, actions.values())):
                for agent, action in actions.items():
                    buffer[seat_indices[agent]] = action
                return is_complete or all(
                    self.possible_agents[seat] in actions for seat in self.game.get_acting_seats()
                )
            stacked = np.array([[actions[agent] for agent in seat_indices]])
        except (KeyError, TypeError, IndexError, ValueError, AttributeError):
            return False
        is_valid = is_complete and stacked.dtype.kind in "iufb" and stacked.shape in self._action_shapes
        if is_valid:
            out[:] = stacked.reshape(out.shape)
        return is_valid

    def _get_observations(self) -> Observations:
        """Return the current observation of each agent."""
        self.game.observe(self._observations)
        # A view of a row would expose the other seats' rows through its base.
        return dict(zip(self.possible_agents, map(np.ndarray.copy, self._observations[0])))


@protect_environment_settings("render_mode")
class MarketAECEnv(parallel_to_aec_wrapper):
    """One market as a PettingZoo AEC environment, in which the seats submit their actions in turn.

    `env` and `pettingzoo.make("aec", id)` return it. The market steps once every seat has acted, so no seat
    observes another's action in the same round. It has the `layout`, `statistics`, `action_masks` and other
    additional members of the `MarketEnv` that it wraps.

    Args:
        env: The `MarketEnv` to wrap.
    """

    env: MarketEnv

    def __getattr__(self, name: str) -> Any:
        if name not in _AEC_ATTRIBUTES:
            raise AttributeError(
                f"the AEC environment has no attribute {name!r}; reset() sets some attributes"
            )
        return getattr(self.env, name)

    @property
    def max_cycles(self) -> int:
        """The maximum number of rounds in an episode. A new value takes effect at the next `reset`."""
        return self.env.max_cycles

    @max_cycles.setter
    def max_cycles(self, rounds: int) -> None:
        self.env.max_cycles = rounds

    def step(self, action: Any) -> None:
        """Submit the action of the seat in `agent_selection`.

        Args:
            action: The action, or None if the seat's episode has ended.

        Raises:
            ValueError: If `action` is invalid. The same seat can then act again.
            RuntimeError: If no episode is running.
        """
        if not getattr(self, "agents", None):
            self.env.game.require_running()
        if self.env.game.is_running:
            self.env.validate_action(self.agent_selection, action)
        super().step(action)


class GuardedAECEnv(GameSettingsGuard, MarketAECEnv):
    """The AEC form of a game that has its own settings.

    It is a separate class because each AEC step assigns several attributes, which the guard slows.
    """

    def __init__(self, env: MarketEnv) -> None:
        super().__init__(env)
        self._protect_game_settings(env.game, _AEC_RESET_ATTRIBUTES)
