"""The base class of the objects that the environments step, which run one game in a batch of markets."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from compete_env._core.checks import check_int
from compete_env.agents.batch import NO_INDEX
from compete_env.agents.calls import InvalidActionError, find_invalid_action
from compete_env.agents.protocols import describe_seat, is_policy
from compete_env.data import Dataset
from compete_env.market.rule_records import is_custom
from compete_env.market.rules import DEFAULT_ROUNDS
from compete_env.market.streams import AGENT_MEMBERS, POLICY_MEMBERS, draw_seat_uniforms
from compete_env.market.values import OneOf, PerAgent, get_members

if TYPE_CHECKING:
    from compete_env.envs.games.layout import Layout


class GameRunner:
    """A batch of independent markets that step synchronously. Arrays have shape (markets, seats, ...).

    A subclass defines everything that differs between games, or delegates it to a `Game`: observations,
    actions, rewards, termination, the default rival and what is rendered. Other modules use only the members
    of this class.

    Args:
        market: The batch of markets to step.
        max_cycles: The maximum number of rounds in an episode, or None for the market's default.

    Attributes:
        id: The environment id.
        data_type: The class of the data that the game takes.
        has_test_split: Whether the constructor accepts `split="test"`.
        accepts_learners: Whether a seat accepts a learning agent as well as a policy.
        accepts_feedback_function: Whether the observations show the samples of a function in `feedback`.
        terminates: Whether the end of an episode is a termination rather than a truncation.
        offer_title: The title of the plot of `get_last_offers`.
        has_offer_scatter: Whether that plot shows the raw offers as well as their moving average.
        has_action_masks: Whether `get_action_masks` can exclude an action.
        game_setting_names: The names of the settings that a `Game`'s constructor takes.
        n_actions: The size of a `Discrete` action space; CLASS_WEIGHTS for class weights; otherwise 0.
        action_width: The number of values in one seat's action.
        layout: The fields of an observation.
        state_layout: The fields of the global state.
        max_cycles: The maximum number of rounds in an episode. Each `reset` reads it.
        observed_seats: The indices of the seats whose observations `observe` writes.
        round_callback: A function to call after each round of a step that may run several.
        is_running: Whether an episode has started and not ended.
        is_aborted: Whether an agent or a rule raised an exception during a round, which ends the episode.
    """

    id: str
    data_type: ClassVar[type] = Dataset
    has_test_split: ClassVar[bool] = True
    accepts_learners: ClassVar[bool] = True
    accepts_feedback_function: ClassVar[bool] = False
    terminates = False
    offer_title: str
    has_offer_scatter = False
    has_action_masks = False
    game_setting_names: Collection[str] = ()
    n_actions: int
    layout: Layout
    state_layout: Layout

    def __init__(self, market: Any, max_cycles: int | None) -> None:
        if callable(market.rules.feedback) and not self.accepts_feedback_function:
            raise ValueError(
                f"feedback must be 'winner', 'iid' or 'all' in this game, got {market.rules.feedback!r}: "
                "a function works in compete, Competition and the prediction environment"
            )
        self.market = market
        self.n_actions = market.n_actions
        self.action_width = market.action_width
        if max_cycles is None:
            market.check_control_length("max_cycles", DEFAULT_ROUNDS)
            self.max_cycles = market.get_default_rounds()
        else:
            self.max_cycles = check_int("max_cycles", max_cycles, 1)
            market.check_control_length("max_cycles", self.max_cycles)
        self.observed_seats = np.arange(market.n_agents)
        self.round_callback: Callable[[], None] | None = None
        self.is_running = False
        self.is_aborted = False

    def clone(self, observed_seats: np.ndarray) -> Self:
        """Return a copy with separate markets and no episode, which observes `observed_seats`."""
        game = copy.copy(self)
        game.market = copy.copy(self.market)
        game.market.keys = np.empty(0, np.int64)
        game.observed_seats = observed_seats
        game.round_callback = None
        game.is_running = False
        game.is_aborted = False
        return game

    @property
    def is_symmetric(self) -> bool:
        """Whether the game is invariant under every permutation of the seats."""
        rules = vars(self.market.rules)
        has_per_agent_rule = any(isinstance(value, PerAgent) for value in rules.values())
        has_custom_rule = is_custom(rules["choice"]) or is_custom(rules["feedback"])
        return not (has_per_agent_rule or has_custom_rule or rules.get("bias") or rules.get("alliances"))

    @property
    def rounds(self) -> int:
        """The length of the next episode: `max_cycles`, limited by the number of available users."""
        max_cycles = check_int("max_cycles", self.max_cycles, 1)
        self.market.check_control_length("max_cycles", max_cycles)
        return self.market.limit_rounds(max_cycles)

    @property
    def step_index(self) -> int:
        """The index of the next step in the policies' random streams. It changes once a step takes effect."""
        return self.market.t

    def reset(self, keys: np.ndarray) -> None:
        """Start an episode in one market for each random key in `keys`."""
        self.abort_episode()  # The episode stays aborted if the reset raises.
        self._start_episode(keys)
        self.is_running = True
        self.is_aborted = False

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Advance every market by one step.

        Args:
            actions: A float64 array of shape (markets, seats, action_width).

        Returns:
            The rewards, of shape (markets, seats), in a buffer that the next step overwrites.

        Raises:
            InvalidActionError: If an action is invalid. The markets are then unchanged.
        """
        market = self.market
        step_index = self.step_index
        try:
            self._apply_actions(actions)
        except BaseException:
            if self.step_index != step_index:
                self.abort_episode()
            raise
        self.is_running = market.t < market.rounds
        return self.get_last_rewards()

    def check_actions(self, actions: np.ndarray) -> None:
        """Raise the ValueError that `step` would raise for `actions`, if any."""
        self.market.check_actions(actions, self.n_actions)

    def is_valid_action(self, action: np.ndarray) -> bool:
        """Return whether `action`, a float64 array of shape (action_width,), is valid for a seat."""
        return find_invalid_action(action, self.n_actions) < 0

    def make_action_error(self, seat: int, action: Any, context: str) -> ValueError:
        """Return the error for the invalid `action` of `seat`. `context` is a phrase such as "at round 3"."""
        return InvalidActionError(seat, action, self.n_actions, context)

    def get_last_rewards(self) -> np.ndarray:
        """Return the last step's rewards, of shape (markets, seats). By default they are the market's."""
        return self.market.rewards

    def get_statistics(self) -> dict[str, np.ndarray]:
        """Return the episode's statistics by name, with a leading axis of markets.

        `rewards` is the sum of `get_last_rewards` over the episode, so a subclass overrides both or neither.
        """
        return self.market.compute_statistics()

    def abort_episode(self) -> None:
        """End an episode whose last round is incomplete, so that `reset` must be called next."""
        self.is_running = False
        self.is_aborted = True

    def get_end_flags(self) -> tuple[bool, bool]:
        """Return the episode's `(terminated, truncated)` flags."""
        if self.is_running:
            return False, False
        return self.terminates, not self.terminates

    def observe(self, out: np.ndarray) -> None:
        """Write the observations to `out`, of shape (markets, observed seats, layout.size)."""
        raise NotImplementedError

    def get_state(self) -> np.ndarray:
        """Return the global state before the next round, of shape (markets, state_layout.size)."""
        raise NotImplementedError

    def get_last_offers(self) -> np.ndarray:
        """Return the value to plot for each seat in the first market's last round, such as its price."""
        raise NotImplementedError

    def get_group_axis_label(self) -> str:
        """Return the axis label for the groups of users in a rendered frame."""
        return self.market.data.default_grouping

    def create_default_rival(self) -> Any:
        """Create the agent template or policy that takes the rival seats when `rivals` is None."""
        raise NotImplementedError

    def create_agent_player(self, seat: int, template: Any, reset_info: dict[str, np.ndarray]) -> Any:
        """Create the adapter that runs an agent on a seat's observations. Required if `accepts_learners`.

        Args:
            seat: The seat index.
            template: The agent's template.
            reset_info: The seat's info from the `reset` that started the episode.

        Returns:
            An object with the methods `act(observation)` and `learn(observation)`, and the attribute `agent`.
        """
        raise NotImplementedError

    def export_learners(self) -> tuple[list[Any], list[Any]] | None:
        """Return the first market's learners and their templates, or None if the game runs no learners."""
        return None

    def get_member_infos(self) -> dict[str, np.ndarray]:
        """Return the infos that identify the members which the game's own `OneOf` templates have drawn."""
        return {}

    def create_action_space(self) -> Space:
        """Create the action space of one seat."""
        return Discrete(self.n_actions)

    def get_action_masks(self) -> np.ndarray:
        """Return which actions are available. A seat whose action is ignored has only action 0.

        Returns:
            A new boolean array of shape (markets, seats, actions). For a `MultiDiscrete` space, the last axis
            concatenates the masks of the components.

        Raises:
            TypeError: If the actions are not discrete.
        """
        if self.n_actions <= 0:
            raise TypeError(
                "action_masks() requires a Discrete or MultiDiscrete action space, "
                f"got {self.create_action_space()}"
            )
        return np.ones((len(self.market.keys), self.market.n_agents, self.n_actions), bool)

    def create_actions(self) -> np.ndarray:
        """Create an array of zeros with the shape and dtype that `step` requires."""
        return np.zeros((len(self.market.keys), self.market.n_agents, self.action_width))

    def get_reset_info(self, seat: int, market_index: int | slice = 0) -> dict[str, np.ndarray]:
        """Return the info dict that `reset` gives to `seat` in the markets at `market_index`."""
        return {}

    def get_acting_seats(self) -> Sequence[int]:
        """Return the indices of the seats whose actions the first market's next step requires."""
        return range(self.market.n_agents)

    def check_player(self, seat: int, player: Any) -> None:
        """Check that a player is compatible with this game.

        Args:
            seat: The player's seat index, for error messages.
            player: An agent template, a policy, or a `OneOf` of either.

        Raises:
            TypeError: If the player supports only another game, or is an agent where a policy is required.
            ValueError: If a policy declares a different observation space or action space.
        """
        for member in get_members(player):
            if not (self.accepts_learners or is_policy(member)):
                raise TypeError(
                    f"{describe_seat(seat, member)} is not a policy: the seats of {self.id} take baselines, "
                    "Policy(model or function) or an object with act(observations), and their learners "
                    "are set by learner="
                )
            supported_id = getattr(member, "supported_env_id", self.id)
            if supported_id != self.id:
                name = supported_id.removeprefix("compete_env/").removesuffix("-v0").lower()
                raise TypeError(
                    f"{describe_seat(seat, member)} plays only the {name} environment, {supported_id}, "
                    f"not {self.id}"
                )
            if is_policy(member) and (mismatch := self._find_space_mismatch(member)):
                raise ValueError(f"{describe_seat(seat, member)} was made for another task: {mismatch}")

    def require_reset(self, method_name: str) -> None:
        """Raise a RuntimeError that names `method_name` if no episode has started, or it was aborted."""
        if self.is_aborted:
            raise RuntimeError(f"an error aborted the episode: call reset() before {method_name}()")
        if not len(self.market.keys):
            raise RuntimeError(f"call reset() before {method_name}()")

    def require_running(self) -> None:
        """Raise a RuntimeError unless an episode is running."""
        self.require_reset("step")
        if not self.is_running:
            raise RuntimeError(
                f"the episode ended after round {self.market.t - 1}: call reset() before step()"
            )

    def _start_episode(self, keys: np.ndarray) -> None:
        """Reset the markets from `keys`, and any state that the game adds."""
        self.market.reset(keys, self.rounds)

    def _apply_actions(self, actions: np.ndarray) -> None:
        """Run one step with `actions`."""
        self.market.step_round(actions)

    def _find_space_mismatch(self, policy: Any) -> str | None:
        """Describe how the spaces that `policy` declares differ from this game's, or return None."""
        observation_space = getattr(policy, "observation_space", None)
        expected_shape = (self.layout.size,)
        if observation_space is not None and observation_space.shape != expected_shape:
            return f"its observation_space has shape {observation_space.shape}, expected {expected_shape}"
        action_space = getattr(policy, "action_space", None)
        if action_space is not None and not self._is_compatible_action_space(action_space):
            return f"its action_space is {action_space}, expected {self.create_action_space()}"
        return None

    def _is_compatible_action_space(self, space: Space) -> bool:
        """Return whether a policy that was trained with the action space `space` can play this game."""
        expected = self.create_action_space()
        return space.shape == expected.shape if isinstance(expected, Box) else space == expected


def draw_member_table(players: dict[int, Any], keys: np.ndarray, n_agents: int) -> np.ndarray:
    """Return, by market and seat, the index of the member that a `OneOf` has drawn, or NO_INDEX.

    Args:
        players: An agent template, a policy or a `OneOf`, by seat index.
        keys: The random key of each market's episode.
        n_agents: The number of seats.
    """
    table = np.full((len(keys), n_agents), NO_INDEX)
    for seat, player in players.items():
        if isinstance(player, OneOf):
            role = POLICY_MEMBERS if is_policy(player.members[0]) else AGENT_MEMBERS
            table[:, seat] = player.select_indices(draw_seat_uniforms(keys, role, seat))
    return table


def select_market(arrays: dict[str, np.ndarray], market_index: int) -> dict[str, Any]:
    """Return row `market_index` of each of `arrays`, as a Python scalar if the array is one-dimensional."""
    return {
        name: array[market_index] if array.ndim > 1 else array.item(market_index)
        for name, array in arrays.items()
    }
