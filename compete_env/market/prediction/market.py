"""The prediction market: everything in the paper's Algorithm 1 but the agents."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from compete_env._core.checks import check_memory, check_option
from compete_env._core.history import History
from compete_env.agents.batch import NO_INDEX, Query, allocate_feedback
from compete_env.agents.calls import CLASS_WEIGHTS
from compete_env.agents.factory import check_predict_proba_override
from compete_env.agents.provenance import record_training
from compete_env.data import Dataset, Task
from compete_env.data.encoding import Encoding
from compete_env.market.base import Market, RoundLog
from compete_env.market.choices import has_same_statistics
from compete_env.market.defaults import UnpairedControlError
from compete_env.market.prediction import sampling
from compete_env.market.prediction.allocation import RowAllocator
from compete_env.market.prediction.custom_choice import CustomChoice
from compete_env.market.prediction.custom_feedback import CustomFeedback
from compete_env.market.prediction.feedback import (
    PendingFeedback,
    Routing,
    assign_teams,
    collect_pending_feedback,
    list_team_members,
)
from compete_env.market.prediction.outputs import OutputRecord, OutputRules
from compete_env.market.prediction.scoring import check_quality, get_quality_range
from compete_env.market.prediction.selection import ABSTAIN, ENTER, build_bias_table, get_row_alphas
from compete_env.market.prediction.state import (
    SEAT,
    TOTAL_FIELDS,
    State,
    replay_history,
    select_next_winners,
    step_markets,
    step_round,
)
from compete_env.market.prediction.trained import create_predictor, prepare_template
from compete_env.market.rule_records import create_seat_records, is_custom
from compete_env.market.rules import MAX_ROUNDS, PredictionRules
from compete_env.market.streams import AGENTS, ALPHAS, create_generator
from compete_env.market.values import PerGroup, PerUser

_MIN_DRAWN_ROUNDS = 1024  # drawn at once; a change of rules redraws no more than these
_OUTPUT_RECORD_BYTES = 200
_FEEDBACK_RULES = {"feedback", "feedback_rate", "label_noise", "delay", "alliances"}


class PredictionMarket(Market):
    """Users arrive one by one. `step_round` selects each one's winner, and addresses their sample.

    Args:
        data: The users.
        rules: The rules.
        n_agents: The number of seats.
        split: "train", or "test" for held-out users. Seed sets are training rows in both cases.

    Attributes:
        pending_feedback: A sample is addressed under the seats and rules of its user's round. Delayed samples
            from before a change of either are kept here.
        label_permutations: By market, the name of each label. The rows are empty without `permute_labels`.
        seed_rows, seed_targets: By market. Seat i has the entries from `seed_starts[i]` to the next start.
        custom_feedback: What routes the samples if `feedback` is a function, and otherwise None.
        custom_deliveries: Unless it is None, the list of each seat gets the round of delivery, the user's
            round and the target of every sample that such a function addresses to it.
        added_rows: The rows that were given to a seat outside a round.
    """

    step_kernel = staticmethod(step_round)
    data: Dataset
    rules: PredictionRules
    state: State
    custom_feedback: CustomFeedback | None = None
    custom_deliveries: dict[int, list[tuple[int, int, Any]]] | None = None
    added_rows = np.empty(0, np.int64)
    _past_routings: History[Routing] = History()

    def __init__(self, data: Dataset, rules: PredictionRules, n_agents: int, split: str = "train") -> None:
        super().__init__(data, rules, n_agents)
        self.split = check_option("split", split, ("train", "test"))
        if rules.permute_labels and not data.n_classes:
            raise ValueError(f"permute_labels is for labels, but the task of {data.name} is {data.task}")
        self.n_actions = data.n_classes
        if rules.scores_probabilities:
            self.n_actions, self.action_width = CLASS_WEIGHTS, data.n_classes
        self._allocator = RowAllocator(data, rules, int(self.seed_starts[-1]), split)
        self._allocator.record_defaults(rules, split)
        self.max_rounds = self._allocator.max_rounds
        self.pending_feedback: PendingFeedback = {}

    @property
    def rewards(self) -> np.ndarray:
        return self.state.seats["reward"]

    @property
    def is_compiled(self) -> bool:
        return not (self.has_custom_rules or self.pending_feedback)

    @property
    def reserved_rounds(self) -> int:
        """The number of rounds for which the log is allocated."""
        return self.state.log.shape[1] - 1

    def reset(self, keys: np.ndarray, rounds: int) -> None:
        data, market_count = self.data, len(keys)
        self.check_size(market_count, rounds)
        self.keys, self.rounds, self.t = keys, rounds, 0
        self._drawn_stop = 0  # the log has the users and samples of the rounds before this one
        seats = self._initial_seats.copy()
        self.state = State(
            rules=self._rules_record,
            n_classes=data.n_classes,
            n_actions=self.n_actions,
            routing_start=0,
            team_members=list_team_members(self._teams, seats),
            bias=self._bias,
            row_groups=self._row_groups,
            **self._allocate_selection_state(),
            log=np.empty((market_count, 0), sampling.ROUND),
            seats=np.repeat(seats[None], market_count, axis=0),
            query=Query(np.empty(market_count, np.int64), seat_indices=np.empty(0, np.int64)),
            feedback=allocate_feedback(np.zeros(market_count, np.float32), self.n_agents),
        )
        self.round_feedback = [self.state.feedback]
        self._targets = self._encode_targets()
        permuted_count = data.n_classes if self.rules.permute_labels else 0
        self.label_permutations = np.zeros((market_count, permuted_count), np.int64)
        if permuted_count:
            sampling.draw_permutations(keys, self.label_permutations)
        self.seed_rows = np.empty((market_count, self.seed_starts[-1]), np.int64)
        self.seed_targets = np.empty(self.seed_rows.shape, np.float32)
        self._row_table = self._allocator.create_row_table(keys, self.rules, rounds)
        self._draw_seed_sets(first_seat=0)
        self.prepare_rounds(1)
        self.state.query.row_indices[:] = self.state.log["user"][:, 0]
        self._output_rules = OutputRules(self) if OutputRules.is_required(self.rules) else None
        self._custom_choice = CustomChoice(self) if is_custom(self.rules.choice) else None
        self._start_custom_feedback(None)
        self._select_next_winners()

    def step_round(self, actions: np.ndarray) -> None:
        t = self.t
        if t + 1 >= self._drawn_stop:
            self.prepare_rounds(t + 1)
        encoded_actions = self._start_custom_round(actions) if self.has_custom_rules else actions
        if not step_markets(self.state, t, encoded_actions):
            self.check_actions(actions, self.n_actions)
        self.t = t + 1
        self.round_feedback = [self.state.feedback]
        if self.pending_feedback:
            self.round_feedback[:0] = self.pending_feedback.pop(t, ())
        if self.has_custom_rules:
            self._finish_custom_round(t, actions)

    def prepare_rounds(self, stop: int) -> None:
        stop = min(stop, self.rounds) + 1  # a round ends by reading the next user
        if stop > self._drawn_stop:
            self._grow_log(stop, self.rounds + 1)
            stop = min(max(stop, self._drawn_stop + _MIN_DRAWN_ROUNDS), self.state.log.shape[1])
            self._draw_rounds(self._drawn_stop, stop)
            self._drawn_stop = stop

    def reserve_rounds(self, stop: int) -> None:
        if self.rules.record_predictions:
            output_count = stop * (self.n_agents if self.rules.evaluate_losers else 1)
            check_memory(f"{output_count:,} recorded predictions", output_count * _OUTPUT_RECORD_BYTES)
        self._grow_log(stop + 1, self.rounds + 1)

    def check_control_length(self, parameter: str, round_limit: int) -> None:
        if self.rules.feedback != "iid" or self.max_rounds >= round_limit:
            return
        winner_rules = replace(self.rules, feedback="winner")
        winner_allocator = RowAllocator(self.data, winner_rules, int(self.seed_starts[-1]), self.split)
        winner_rounds = min(round_limit, winner_allocator.max_rounds)
        if self.max_rounds < winner_rounds:
            self.limit_rounds(round_limit)  # Records the length, so that a study stops at this cell.
            raise UnpairedControlError(
                f"feedback='iid' takes a second row in each round, so {self.data.name} lasts "
                f"{self.max_rounds:,} rounds under it, but {winner_rounds:,} rounds without it: "
                f"pass {parameter}={self.max_rounds} or less to both runs"
            )

    def create_task(self, seat: int, rounds: int) -> Task:
        return self.data.create_task(rounds, self.n_agents, self.seed_sizes[seat])

    def create_agent(self, template: Any, seat: int, market_index: int = 0) -> Any:
        template = self.draw_template(template, seat, market_index)
        rng = create_generator(self.keys[market_index], AGENTS, seat)
        agent = create_predictor(self, template, seat, market_index, rng)
        if self.action_width > 1:
            check_predict_proba_override(seat, agent, self.rules.quality)
        return agent

    def prepare_template(self, template: Any) -> Any:
        return prepare_template(self, template)

    def record_training(self, agents: list[Any], market_index: int) -> None:
        log = self.state.log[market_index, : self.t]
        rows = [self.seed_rows[market_index], log["user"], self.added_rows]
        if self.rules.feedback == "iid" or self.membership.events:  # Other samples are the users' own rows.
            rows.append(log["sample_row"][log["sample_row"] != NO_INDEX])
        encoding = Encoding.from_dataset(self.data, self.get_label_names(market_index))
        record_training(agents, encoding, self.data._identity.take(np.concatenate(rows)))

    def list_possible_users(self) -> np.ndarray:
        """Return the rows that can be users under any seed, or after round 0 the users still to come."""
        if self.t:
            return self.get_upcoming_users(0, self.rounds)[: self.rounds - self.t]
        ranges = {(rows.first_row, rows.first_row + rows.row_count) for rows in self._allocator.user_rows}
        return np.concatenate([np.arange(start, stop) for start, stop in ranges])

    def get_seed_samples(self, seat: int, market_index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the row indices and the targets of the seed set of `seat`."""
        entries = market_index, slice(self.seed_starts[seat], self.seed_starts[seat + 1])
        return self.seed_rows[entries], self.seed_targets[entries]

    def get_true_targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the targets of `rows` without noise, under the first market's label permutation."""
        targets = self._targets[rows]
        if self.rules.permute_labels:
            targets[:] = self.label_permutations[0, targets.astype(np.int64)]
        return self.decode_targets(targets)

    def list_routings(self) -> tuple[Routing, ...]:
        """Return the built-in routing of the rounds so far, with one element for each change of it."""
        return *self._past_routings, self._create_routing()

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return `targets`, from `state` or `seed_targets`, as `Dataset.get_samples` takes them."""
        return targets

    def get_output_records(self, market_index: int) -> list[OutputRecord]:
        return self._output_rules.records[market_index].copy() if self._output_rules else []

    def get_seed_set(self, seat: int, market_index: int | slice = 0) -> tuple[np.ndarray, np.ndarray]:
        return self.data.get_samples(*self.get_seed_samples(seat, market_index))

    def count_max_recipients(self, seats: list[int]) -> int:
        return int(np.bincount(self._teams[seats]).max(initial=0))

    def get_upcoming_users(self, market_index: int, count: int) -> np.ndarray:
        """Return the rows of one market's next `count` users, or of fewer near the end, but at least one."""
        stop = max(min(self.t + count, self.rounds), self.t + 1)
        self.prepare_rounds(stop)
        return self.state.log["user"][market_index, self.t : stop]

    def get_upcoming_samples(self, count: int) -> np.ndarray:
        """Return the first market's sample rows for the next `count` rounds, with NO_INDEX for no sample."""
        start, stop = self.t, self.t + count
        self.prepare_rounds(stop)
        delay, routing_start = self.rules.delay, self.state.routing_start
        sample_rounds = slice(max(start - delay, routing_start), max(stop - delay, routing_start))
        rows = [self.state.log["sample_row"][0, sample_rounds]]
        if self.pending_feedback:
            rows += [due.row_indices for t in range(start, stop) for due in self.pending_feedback.get(t, ())]
        if self.custom_feedback:
            delayed_rows = np.array(self.custom_feedback.list_delayed_rows(start, stop), np.int64)
            rows += [self.state.log["user"][0, start:stop], delayed_rows]
        return np.concatenate(rows, dtype=np.int64)

    def get_next_targets(self) -> np.ndarray:
        """Return the next user's target in each market. No agent may see it."""
        return self.state.log["target"][:, self.t].copy()

    def get_label_names(self, market_index: int) -> np.ndarray | None:
        return self.label_permutations[market_index].copy() if self.rules.permute_labels else None

    def get_round_log(self, start: int = 0, market_index: int = 0) -> RoundLog:
        log = self.state.log[market_index, start : self.t]
        qualities = log["quality"].copy()
        # The log has each round's own outside option, which is NaN for the rounds that had none.
        if (is_missing := np.isnan(qualities)).any():
            qualities[is_missing] = get_quality_range(self.data, self.rules)[0]
        return RoundLog(log["user"].astype(np.int64), log["winner"].astype(np.int64), qualities)

    def get_last_round(self) -> tuple[int, int, np.ndarray]:
        entry = self.state.log[0, self.t - 1]
        return entry["user"], entry["winner"], self.state.seats["quality"][0]

    def get_revenue(self, market_index: int) -> float:
        return float(self.state.seats["revenue"][market_index].sum())

    def compute_agent_quality(self, market_index: int) -> np.ndarray:
        seats = self.state.seats[market_index]
        totals, output_counts = seats["served_quality"], seats["wins"]
        if self.rules.evaluate_losers:
            totals, output_counts = seats["total_quality"], self.membership.count_rounds(0, self.t)
        return totals / np.where(output_counts, output_counts, np.nan)

    def _create_routing(self) -> Routing:
        """Return the built-in routing of the rounds since its last change."""
        teams = np.where(self.membership.is_present, self._teams, NO_INDEX)
        return Routing(
            self.state.routing_start, self.t, self.rules.delay, teams, self.rules.feedback == "all"
        )

    def _encode_targets(self) -> np.ndarray:
        """Return each row's target as the kernels hold it."""
        return self.data.targets.astype(np.float32)

    def _encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` as the kernels take them."""
        return actions

    def _start_custom_round(self, actions: np.ndarray) -> np.ndarray:
        """Call the rules that are Python code for the next round, and return the actions for the kernel."""
        if self._output_rules:
            self._output_rules.evaluate_round(self, actions)
        actions = self._encode_actions(actions)
        if self._custom_choice:
            self._custom_choice.set_probabilities(self, actions)
        return actions

    def _finish_custom_round(self, t: int, actions: np.ndarray) -> None:
        """Report round `t`, which has just been played, to the rules that are Python code."""
        if self._custom_choice:
            self._custom_choice.report_outcome(self.state.log, t)
        if self._output_rules and self.rules.record_predictions:
            self._output_rules.record_round(self, t)
        if not self.rules.evaluate_losers:
            seats = self.state.seats
            seats["quality"][seats["won"] == 0] = np.nan  # The kernel has scored their earlier outputs.
            select_next_winners(self.state, self.t)
        if self.custom_feedback:
            self.round_feedback[-1:] = self.custom_feedback.route_round(self, t, actions)

    def _start_custom_feedback(self, previous: CustomFeedback | None) -> None:
        """Turn the kernel's routing off if `feedback` is a function, which continues from `previous`."""
        self.custom_feedback = None
        if callable(self.rules.feedback):
            self.custom_feedback = CustomFeedback(self, previous)
            self.state = self.state._replace(routing_start=MAX_ROUNDS)

    def _select_next_winners(self) -> None:
        """Give `state` a query of its own that names the next winners, if only they are to be asked."""
        if not self.rules.evaluate_losers:
            query = self.state.query._replace(seat_indices=np.empty(len(self.keys), np.int64))
            self.state = self.state._replace(query=query)
            select_next_winners(self.state, self.t)

    def _set_rules(self, rules: PredictionRules, n_agents: int) -> None:
        super()._set_rules(rules, n_agents)
        check_quality(self.data, rules)
        self.has_custom_rules = (
            is_custom(rules.choice) or callable(rules.feedback) or OutputRules.is_required(rules)
        )
        self._teams = assign_teams(rules, n_agents)
        self._bias, self._row_groups = build_bias_table(self.data, rules.bias, n_agents)
        if isinstance(rules.alpha, PerGroup):
            self._row_alphas = get_row_alphas(self.data, rules.alpha)
        self._initial_seats = create_seat_records(rules, SEAT, n_agents)
        self._initial_seats["move"] = ENTER
        if self._rules_record["choice_is_reputation"]:
            initial_score = rules.choice.initial_score
            best_quality = get_quality_range(self.data, rules)[1]
            self._initial_seats["score"] = best_quality if initial_score is None else initial_score

    def _count_state_bytes(self, log_length: int) -> int:
        seat_bytes = SEAT.itemsize + 8 * self._rules_record["choice_window"].item()
        seed_bytes = 12 * int(self.seed_starts[-1])
        last_seat_bytes = 2 * len(self.data.targets) if self.rules.switching_cost else 0
        permutation_bytes = 8 * self.data.n_classes if self.rules.permute_labels else 0
        log_bytes = log_length * sampling.ROUND.itemsize
        return self.n_agents * seat_bytes + seed_bytes + last_seat_bytes + permutation_bytes + log_bytes

    def _allocate_selection_state(self) -> dict[str, Any]:
        """Return the fields of `State` that hold reputations and last seats, before any round."""
        market_count, window = len(self.keys), self._rules_record["choice_window"].item()
        row_count = len(self.data.targets) if self.rules.switching_cost else 0
        return {
            "quality_windows": np.zeros((market_count, self.n_agents, window)),
            "user_indices": np.array(self.data.people if row_count else (), np.int32),
            "last_seats": np.full((market_count, row_count), NO_INDEX, np.int16),
        }

    def _create_sampling_config(self, phase_index: int) -> sampling.SamplingConfig:
        allocator, phase = self._allocator, self.data.phases[phase_index]
        return sampling.SamplingConfig(
            rules=self._rules_record,
            targets=self._targets,
            n_classes=self.data.n_classes,
            is_ordered=self.data.ordered,
            keys=self.keys,
            label_permutations=self.label_permutations,
            source=phase.source,
            first_train_row=phase.train.start,
            train_row_count=len(phase.train),
            users=allocator.user_rows[phase_index],
            user_offset=allocator.count_users(phase, phase.rounds.start) - phase.rounds.start,
            control_offset=allocator.used_counts[phase.source]
            - allocator.count_users(phase, allocator.start_round),
            row_table=self._row_table,
        )

    def _draw_seed_sets(self, first_seat: int) -> None:
        """Draw the seed sets from `first_seat` on. They are the last rows that the allocator has counted."""
        config = self._create_sampling_config(self.data.get_phase_index(self.t))
        used_count = self._allocator.used_counts[config.source] - sum(self.seed_sizes[first_seat:])
        sampling.draw_seed_sets(
            config, first_seat, self.seed_starts, used_count, self.seed_rows, self.seed_targets
        )

    def _draw_rounds(self, start: int, stop: int) -> None:
        """Draw the log's rounds from `start` to `stop`. The last phase also has the round after the end."""
        log, alpha = self.state.log, self.rules.alpha
        phase_starts = [phase.rounds.start for phase in self.data.phases]
        for phase_index, (phase_start, phase_stop) in enumerate(pairwise([*phase_starts, stop])):
            rounds = range(max(phase_start, start), min(phase_stop, stop))
            if rounds:
                scratch = np.empty((2, len(rounds)), np.int64)
                sampling.draw_rounds(self._create_sampling_config(phase_index), log, rounds.start, scratch)
        if isinstance(alpha, PerGroup):
            log["alpha"][:, start:stop] = self._row_alphas[log["user"][:, start:stop]]
        elif isinstance(alpha, PerUser):
            for key, alphas in zip(self.keys.tolist(), log["alpha"]):
                alpha.fill_values(alphas[:stop], start, partial(create_generator, key, ALPHAS))

    def _migrate_state(self, old: Self) -> None:
        changed_rules = self.rules.get_differences(old.rules)
        is_entry = self.n_agents > old.n_agents
        lacks_last_seats = bool(self.rules.switching_cost) and not old.state.last_seats.size
        needs_replay = (
            is_entry or lacks_last_seats or not has_same_statistics(self.rules.choice, old.rules.choice)
        )
        seats = self._initial_seats.copy()
        for name in TOTAL_FIELDS if needs_replay else (*TOTAL_FIELDS, "wins", "score"):
            seats[name][: old.n_agents] = old.state.seats[name][0]
        seats["is_absent"] = ~self.membership.is_present
        seats["move"][~self.membership.is_present] = ABSTAIN
        self.state = old.state._replace(
            rules=self._rules_record,
            team_members=list_team_members(self._teams, seats),
            bias=self._bias,
            row_groups=self._row_groups,
            seats=seats[None],
            feedback=allocate_feedback(np.zeros(1, np.float32), self.n_agents),
        )
        if needs_replay:
            self.state = self.state._replace(**self._allocate_selection_state())
            replay_history(self.state, self.t)
        changes_feedback = not (self._has_same_seats(old) and _FEEDBACK_RULES.isdisjoint(changed_rules))
        if changes_feedback:
            self._migrate_feedback(old)
        if changes_feedback or ("alpha" in changed_rules and not isinstance(self.rules.alpha, float)):
            # The log is shared. If the change is refused later, `old` draws its own rounds again.
            self._drawn_stop = old._drawn_stop = self.t
            self.prepare_rounds(self.t)
        if old._output_rules or OutputRules.is_required(self.rules):
            self._output_rules = OutputRules(self, old._output_rules)
        if "choice" in changed_rules or (is_entry and self.t == 0):
            self._custom_choice = CustomChoice(self) if is_custom(self.rules.choice) else None
        self._select_next_winners()

    def _migrate_feedback(self, old: Self) -> None:
        """Address delayed samples under the old rules, and allocate rows for an entrant and the control."""
        self.pending_feedback = collect_pending_feedback(old)
        self._past_routings = old._past_routings.with_item(old._create_routing())
        self.state = self.state._replace(routing_start=self.t)
        self._start_custom_feedback(
            old.custom_feedback if self.rules.feedback is old.rules.feedback else None
        )
        seed_count = sum(self.seed_sizes[old.n_agents :])
        self._allocator = old._allocator.advance_to(self.t, old.rules.feedback == "iid", seed_count)
        self._allocator.check_capacity(self.rules, self.rounds, seed_count)
        self._row_table = self._allocator.create_row_table(self.keys, self.rules, self.rounds)
        if seed_count:
            self.seed_rows = np.pad(old.seed_rows, ((0, 0), (0, seed_count)))
            self.seed_targets = np.pad(old.seed_targets, ((0, 0), (0, seed_count)))
            self._draw_seed_sets(first_seat=old.n_agents)
