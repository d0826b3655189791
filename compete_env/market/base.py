"""What the prediction and recommender markets share: seats, episodes, the round log and action checks."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from compete_env._core.checks import MAX_AGENTS, check_int, check_memory
from compete_env._core.jit import Kernel
from compete_env.agents.batch import FeedbackBatch
from compete_env.agents.calls import InvalidActionError, find_invalid_action
from compete_env.agents.factory import create_agent
from compete_env.data import Phases, Task
from compete_env.market.defaults import record_default
from compete_env.market.membership import Membership
from compete_env.market.metrics import add_unserved_quality, get_unserved_quality
from compete_env.market.rule_records import create_rules_record
from compete_env.market.rules import DEFAULT_ROUNDS, MAX_ROUNDS
from compete_env.market.streams import AGENT_MEMBERS, AGENTS, create_generator, draw_seat_uniforms
from compete_env.market.values import OneOf, draw_member, get_seat_values

_INITIAL_LOG_LENGTH = 4096


class InvalidChoiceError(ValueError):
    """A custom `choice` returned invalid probabilities, so the round was not played."""


class RoundLog(NamedTuple):
    """The completed rounds of one market. `Result` documents the fields."""

    users: np.ndarray
    winners: np.ndarray
    qualities: np.ndarray


class Market:
    """One or more independent markets with the same rules, in step. The first axis of arrays is the market.

    A market knows its seats but not their agents: it takes their actions, and addresses feedback to them.

    Attributes:
        step_kernel: The kernel `(state, market_index, t, actions)` that plays one market's round with valid
            actions. While `is_compiled` is true, it does all that `step_round` does.
        n_actions: The number of discrete actions; 0 if an action is any finite number; or CLASS_WEIGHTS.
        action_width: The number of values in one seat's action.
        max_rounds: The maximum length of an episode.
        keys: By market, the key from which all of the episode's random streams derive.
        rounds: The length of this episode.
        t: The number of completed rounds.
        state: The arrays that the kernels use. Other modules may read `query`, `feedback` and `seats`.
        round_feedback: All feedback of the last round, in order. Under the built-in routing, the last element
            is `state.feedback`.
        rewards: By market and seat, the reward of the last round.
        has_custom_rules: Whether `step_round` calls the user's code.
        first_market_index: The index that errors give the first market, if these are part of a vector.
    """

    step_kernel: ClassVar[Kernel]
    n_actions: int
    action_width = 1
    max_rounds = MAX_ROUNDS
    state: Any
    round_feedback: list[FeedbackBatch]
    rewards: Any
    has_custom_rules: bool
    first_market_index: int | None = None

    def __init__(self, data: Any, rules: Any, n_agents: int) -> None:
        self.data = data
        self._set_rules(rules, n_agents)
        self.membership = Membership.from_start(rules, self.n_agents)
        self.keys = np.empty(0, np.int64)
        self.rounds = self.t = 0

    def reset(self, keys: np.ndarray, rounds: int) -> None:
        """Start an episode of `rounds` rounds in one market for each of `keys`."""
        raise NotImplementedError

    def step_round(self, actions: np.ndarray) -> None:
        """Play one round with `actions`, and set `round_feedback`. An invalid action changes nothing."""
        raise NotImplementedError

    def prepare_rounds(self, stop: int) -> None:
        """Make `state` ready for the rounds before `stop`. `step_round` does this by itself."""
        raise NotImplementedError

    def reserve_rounds(self, stop: int) -> None:
        """Allocate the log for the rounds before `stop`."""
        raise NotImplementedError

    @property
    def is_compiled(self) -> bool:
        """Whether `step_kernel` does all that `step_round` would do in the next round."""
        return not self.has_custom_rules

    def copy_with_config(self, rules: Any, membership: Membership) -> Self:
        """Return a copy of this single market at round `t` that uses `rules` and `membership`.

        Only one of the two may be played further, because they share the log.
        """
        market = copy.copy(self)
        market.membership = membership
        market._set_rules(rules, len(membership.entry_rounds))
        market.check_size(1, self.rounds)
        market._migrate_state(self)
        return market

    @contextmanager
    def rewind_for_entrant(self) -> Iterator[None]:
        """Return a context in which the rounds before round 0, if any, are the newest seat's free users."""
        yield

    def create_task(self, seat: int, rounds: int) -> Task:
        """Return the `Task` for the agent in `seat`, in an episode of `rounds` rounds."""
        raise NotImplementedError

    def create_agent(self, template: Any, seat: int, market_index: int = 0) -> Any:
        """Return a new agent for `seat` in this episode, with that seat's random stream."""
        template = self.draw_template(template, seat, market_index)
        rng = create_generator(self.keys[market_index], AGENTS, seat)
        return create_agent(template, seat, self.create_task(seat, self.rounds), rng, self.data)

    def prepare_template(self, template: Any) -> Any:
        """Return `template` in the form that `create_learners` needs if it is to create the agents."""
        return template

    def record_training(self, agents: list[Any], market_index: int) -> None:
        """Record on `agents` the encoding and the rows that one market has used so far."""

    def draw_template(self, template: Any, seat: int, market_index: int = 0) -> Any:
        """Return `template`, or the member of a `OneOf` that takes `seat` in this episode."""
        return draw_member(template, self.keys.item(market_index), AGENT_MEMBERS, seat)

    def draw_member_indices(self, template: Any, seat: int) -> np.ndarray:
        """Return, by market, the index of the result of `draw_template` in `get_members(template)`."""
        if not isinstance(template, OneOf):
            return np.zeros(len(self.keys), np.int64)
        return template.select_indices(draw_seat_uniforms(self.keys, AGENT_MEMBERS, seat))

    def get_seed_set(self, seat: int, market_index: int | slice = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return a copy of the seed set of `seat`, as X and y."""
        raise TypeError("a recommender has no seed set: its free users are the episode's first steps")

    def count_max_recipients(self, seats: list[int]) -> int:
        """Return the largest number of `seats` that the rules send one sample to."""
        raise NotImplementedError

    def check_size(self, market_count: int, rounds: int) -> None:
        """Raise `ValueError` if starting `market_count` markets of `rounds` rounds would exceed the limit."""
        action_bytes = 8 * self.n_agents * self.action_width
        market_bytes = action_bytes + self._count_state_bytes(min(rounds + 1, _INITIAL_LOG_LENGTH))
        classes = f" with {self.action_width:,} class probabilities" * (self.action_width > 1)
        markets = "a market" if market_count == 1 else f"{market_count:,} markets"
        description = f"{markets} of {self.n_agents:,} agents{classes} and {rounds:,} rounds"
        check_memory(description, market_count * market_bytes)

    def create_actions(self) -> np.ndarray:
        """Return zeros of the shape and dtype that `step_round` takes: (markets, seats, width), float64."""
        return np.zeros((len(self.keys), self.n_agents, self.action_width))

    def check_actions(self, actions: np.ndarray, n_actions: int) -> None:
        """Raise `InvalidActionError` for the first of `actions` that is invalid under `n_actions`."""
        if (index := find_invalid_action(actions, n_actions)) >= 0:
            market_index, seat, _ = np.unravel_index(index, actions.shape)
            context = self.format_round(int(market_index))
            raise InvalidActionError(int(seat), actions.item(index), n_actions, context)

    def format_round(self, market_index: int) -> str:
        """Return the next round of one market as text for an error."""
        if self.first_market_index is None:
            return f"at round {self.t}"
        return f"at round {self.t} of market {self.first_market_index + market_index}"

    def validate_rounds(self, rounds: int | None) -> int:
        """Return `rounds` if the data has enough users for it, or for None the default."""
        if rounds is None:
            self.check_control_length("rounds", DEFAULT_ROUNDS)
            return self.get_default_rounds()
        if check_int("rounds", rounds, 1, MAX_ROUNDS) > self.max_rounds:
            if isinstance(self.data, Phases):
                raise ValueError(f"rounds={rounds:,}, but the phases last {self.max_rounds:,} rounds in all")
            controls = " and the control's samples" if self.rules.feedback == "iid" else ""
            raise ValueError(
                f"rounds={rounds:,}, but {self.data.name} has {self.max_rounds:,} users after the seed "
                f"sets{controls}: lower rounds, or pass replace=True to let users come again"
            )
        return int(rounds)

    def get_default_rounds(self) -> int:
        """Return `DEFAULT_ROUNDS` or fewer if the users run out, or all the rounds of `Phases`."""
        if isinstance(self.data, Phases):
            return self.max_rounds
        return self.limit_rounds(DEFAULT_ROUNDS)

    def limit_rounds(self, round_limit: int) -> int:
        """Return `round_limit`, or fewer rounds if the users run out."""
        rounds = min(round_limit, self.max_rounds)
        if not isinstance(self.data, Phases):  # their lengths are explicit
            record_default("rounds", rounds, self.data, round_limit)
        return rounds

    def check_control_length(self, parameter: str, round_limit: int) -> None:
        """Raise `ValueError` if an episode of up to `round_limit` rounds is shorter under the control.

        Args:
            parameter: The name of the argument that sets the length, for the message.
            round_limit: The length of the episode if the users do not run out.
        """

    def get_data(self, market_index: int) -> Any:
        """Return the data set or the preferences of one market."""
        return self.data

    def get_label_names(self, market_index: int) -> np.ndarray | None:
        """Return a copy of one market's label permutation, or None without `permute_labels`."""
        return None

    def get_round_log(self, start: int = 0, market_index: int = 0) -> RoundLog:
        """Return copies of one market's completed rounds from round `start` on."""
        raise NotImplementedError

    def get_last_round(self) -> tuple[int, int, np.ndarray]:
        """Return the first market's last user, that user's winner, and each seat's outcome."""
        raise NotImplementedError

    def get_output_records(self, market_index: int) -> list[Any]:
        """Return one market's outputs under `record_predictions`."""
        return []

    def get_revenue(self, market_index: int) -> float:
        """Return the sum of the prices that one market's users have paid."""
        return 0.0

    def compute_agent_quality(self, market_index: int) -> np.ndarray:
        """Return `Result.agent_quality` of one market."""
        raise NotImplementedError

    def compute_shares(self) -> np.ndarray:
        """Return, by market and seat, the share of the users so far that the seat has won."""
        return self.state.seats["wins"] / max(self.t, 1)

    def compute_statistics(self) -> dict[str, np.ndarray]:
        """Return, by market, the users' outcomes and the seats' shares and rewards in the episode so far."""
        seats, t = self.state.seats, max(self.t, 0)
        served_count = seats["wins"].sum(1)
        served_quality = seats["served_quality"].sum(1)
        unserved_quality = get_unserved_quality(self.data, self.rules)
        total_quality = add_unserved_quality(served_quality, t - served_count, unserved_quality)
        revenue = seats["revenue"].sum(1) if "revenue" in seats.dtype.names else 0
        with np.errstate(invalid="ignore"):
            return {
                "rounds": np.full(len(seats), t),
                "user_quality": total_quality / t,
                "served_user_quality": served_quality / served_count,
                "served": served_count / t,
                "user_surplus": (total_quality - revenue) / t,
                "market_share": self.compute_shares(),
                "rewards": seats["total_reward"].copy(),
            }

    def _set_rules(self, rules: Any, n_agents: int) -> None:
        """Check `rules` against the data and `n_agents`, and set the attributes that derive from them."""
        self.rules = rules
        self._rules_record = create_rules_record(rules)
        self.n_agents = check_int("n_agents", n_agents, 1, MAX_AGENTS)
        self.seed_sizes: list[int] = get_seat_values("seed_size", rules.seed_size, self.n_agents)
        self.seed_starts = np.cumsum([0, *self.seed_sizes])

    def _count_state_bytes(self, log_length: int) -> int:
        """Return the size of one market's part of `state`, with a log of `log_length` entries."""
        raise NotImplementedError

    def _migrate_state(self, old: Self) -> None:
        """Replace the parts of `state`, which is still that of `old`, that the new rules or seats affect."""
        raise NotImplementedError

    def _has_same_seats(self, other: Self) -> bool:
        return np.array_equal(self.membership.is_present, other.membership.is_present)

    def _grow_log(self, min_length: int, max_length: int) -> None:
        """Grow the log to at least `min_length` entries. It doubles, since an episode may be cut short."""
        old_log = self.state.log
        market_count, old_length = old_log.shape
        length = min(max(min_length, 2 * old_length, _INITIAL_LOG_LENGTH), max_length)
        if length > old_length and min_length > old_length:
            byte_count = market_count * length * old_log.itemsize
            check_memory(f"{market_count:,} markets of {length:,} rounds", byte_count)
            self.state = self.state._replace(log=np.empty((market_count, length), old_log.dtype))
            self.state.log[:, :old_length] = old_log
