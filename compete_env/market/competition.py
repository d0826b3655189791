"""A competition that runs whole or in segments, with its events and its history."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Self, Unpack

import numpy as np

from compete_env._core.attributes import protect_settings
from compete_env._core.checks import check_int, check_memory
from compete_env._core.copying import deep_copy
from compete_env.agents.factory import Trained, validate_templates
from compete_env.agents.labels import describe_agents, format_label, format_seat_labels
from compete_env.agents.learner_set import BatchFactory
from compete_env.agents.protocols import can_unlearn, clone_agent, format_seat_name
from compete_env.agents.provenance import get_training_record
from compete_env.data import Dataset, Preferences, resolve_data
from compete_env.data.arrays import format_values
from compete_env.market.base import InvalidChoiceError, Market
from compete_env.market.engine import Engine
from compete_env.market.measures import Evaluation
from compete_env.market.membership import Event
from compete_env.market.metrics import compute_shares
from compete_env.market.prediction.agent_source import AgentSource
from compete_env.market.prediction.generation import GenerationMarket
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.sample_history import SeatSamples
from compete_env.market.prediction.training_data import (
    TrainingData,
    learn_rows,
    replay_samples,
    unlearn_rows,
    validate_rows,
)
from compete_env.market.recommendation.market import RecommenderMarket
from compete_env.market.result import Result
from compete_env.market.rule_types import EntrantRuleArguments, RuleArguments
from compete_env.market.rules import PredictionRules, RecommendationRules, get_replaced_rules
from compete_env.market.streams import derive_episode_keys, resolve_seed

_LEARNING = "an agent's learning"


def compete(
    data: Dataset | Preferences | str,
    agents: Iterable[Any] | Mapping[str, Any],
    *,
    rounds: int | None = None,
    seed: int | None = None,
    record_every: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    **rules: Unpack[RuleArguments],
) -> Result:
    """Run a competition to its end, and return the result.

    With a `Dataset`, this is the prediction market. In each round one user arrives, every agent predicts the
    user's target, the user selects a winner by the quality of the predictions, and the winner learns the
    user's row. With `Preferences`, it is the recommender market, in which a user selects a recommender from
    experience, is shown an item, and may click on it.

    The call is equivalent to `Competition(...).run().result()`. A market has at most 10,000 seats and 10
    million rounds, and one whose main arrays would exceed 4 GB is refused before they are allocated.

    Args:
        data: A `Dataset`, a `Preferences` matrix, or the name of a data set for `load`.
        agents: One agent for each seat, as a list or as a dict whose keys name the seats. The seats of a list
            are named `agent_0`, `agent_1` and so on. An agent is a template: each seat gets its own copy and
            its own random stream, so `[agent] * 4` makes four competitors. An element may also be a function
            or a class that creates an agent, a `OneOf`, or `Trained(agent)`, which keeps what the agent has
            already learned.
        rounds: The number of rounds, each of which has one user. The default is 2,000, or the number of
            available users if that is smaller. For `Phases` it is the total length of the phases. More rounds
            than users require `replace=True`. This argument is required if `feedback="iid"`, which uses two
            rows in each round, would shorten the default.
        seed: A nonnegative integer that determines all randomness of the run. By default a new seed is
            generated and stored in `Result.seed`.
        record_every: The number of rounds between two records of `Result.history`. By default no history is
            recorded. Each record evaluates every agent on all held-out users, so use
            `Dataset.with_test_sample` on large data. Recording changes no winner, because an agent without
            `pure_predict` is evaluated on a copy.
        progress: A function `progress(completed_rounds, total_rounds)` that is called periodically.
        **rules: The rules of the market. `PredictionRules` describes those of the prediction market, and
            `RecommendationRules` those of the recommender market.

    Returns:
        A `Result` with the outcome of each round, the trained agents, and the measures.

    Raises:
        TypeError: If `agents` is not a list or a dict of agents, or a keyword is not a rule of this market.
        ValueError: If an argument or a rule has an invalid value, or an agent returns an invalid output.
        AgentError: If an agent raises an exception.

    Example:
        >>> import compete_env as ce
        >>> agents = {"1-NN": ce.KNN(), "5-NN": ce.KNN(5)}
        >>> result = ce.compete("digits", agents, rounds=200, alpha=4, seed=0)
        >>> result.winners.shape
        (200,)
        >>> result.seats["share"].idxmax()
        '1-NN'
    """
    competition = _WholeRunCompetition(
        data, agents, rounds=rounds, seed=seed, record_every=record_every, progress=progress, **rules
    )
    return competition.run().result()


def create_market(data: Any, n_agents: int, rules: Mapping[str, Any]) -> Market:
    """Return the market that suits `data`, after checking `rules` against it."""
    data = resolve_data(data)
    if isinstance(data, Preferences):
        return RecommenderMarket(data, RecommendationRules.from_dict(rules), n_agents)
    market_class = GenerationMarket if data.task == "generation" else PredictionMarket
    return market_class(data, PredictionRules.from_dict(rules), n_agents)


@protect_settings(
    [rule.name for rule in fields(PredictionRules) + fields(RecommendationRules)],
    "call change({name}=...), or create a new Competition",
)
@protect_settings(
    ("data", "agents", "rounds", "seed", "record_every", "progress"),
    "create a new Competition with {name}=...",
)
class Competition:
    """A competition that runs in segments, between which its seats, rules and training data can change.

    A new competition is at round 0, and its agents have learned their seed sets. Running it in segments,
    copying it or pickling it changes no winner: the winners are those of `compete` with the same arguments.

    A method call that is refused changes nothing. If an agent's exception or Ctrl-C interrupts a round, the
    agents and the market may be inconsistent, so `run`, `result`, `copy` and the methods that make changes
    then raise `RuntimeError`. A copy that was made earlier can still continue.

    `pickle` saves a competition, without its `progress` function, for the same version of this package. Use
    `cloudpickle` if an agent or a rule contains a lambda.

    Args:
        data: A `Dataset`, a `Preferences` matrix, or the name of a data set.
        agents: One agent for each seat, as a list or a dict by name. See `compete`.
        rounds: The total number of rounds, with the same default as in `compete`. It cannot change later. The
            default can use every training row, so pass a smaller number if an entrant will need a seed set.
        seed: The seed of all randomness. By default a new seed is generated and stored in `Result.seed`.
        record_every: The number of rounds between two records of `Result.history`. By default no history is
            recorded.
        progress: A function `progress(completed_rounds, total_rounds)` that `run` calls periodically.
        **rules: The initial rules, from `PredictionRules` or `RecommendationRules`.

    Raises:
        TypeError: If `agents` is not a list or a dict of agents, or a keyword is not a rule of this market.
        ValueError: If an argument or a rule has an invalid value.
        AgentError: If an agent raises an exception while it is reset or learns its seed set.

    Example:
        >>> import compete_env as ce
        >>> market = ce.Competition("digits", [ce.KNN()] * 2, rounds=200, seed=0)
        >>> market.run(100).enter(ce.KNN(3), name="entrant", seed_size=50)
        2
        >>> result = market.leave(0).change(alpha=8).run().result()
        >>> result.events["event"].tolist()
        ['enter', 'leave', 'change']
    """

    _batch_factory: BatchFactory | None = None  # `compete_many` stacks torch modules through this
    _keeps_training_data = True

    def __init__(
        self,
        data: Dataset | Preferences | str,
        agents: Iterable[Any] | Mapping[str, Any],
        *,
        rounds: int | None = None,
        seed: int | None = None,
        record_every: int | None = None,
        progress: Callable[[int, int], object] | None = None,
        **rules: Unpack[RuleArguments],
    ) -> None:
        named_templates = validate_templates(agents)
        self._seed = resolve_seed(seed)
        self._progress = progress
        market = create_market(data, len(named_templates), rules)
        rounds = market.validate_rounds(rounds)
        self._record_every = None if record_every is None else check_int("record_every", record_every, 1)
        if self._record_every:
            check_memory("the history", 100 * market.n_agents * (rounds / self._record_every))
        market.reset(derive_episode_keys(self._seed), rounds)
        market.reserve_rounds(rounds)
        self._next_record: float = 0 if record_every else math.inf
        self._records: dict[int, np.ndarray] = {}  # population quality by round and seat
        self._departed_agents: dict[int, Any] = {}
        self._suspended_rules: dict[str, Any] = {}
        self._interrupted_task: str | None = None
        self._final_result: Result | None = None

        templates = [
            market.draw_template(template, seat) for seat, template in enumerate(named_templates.values())
        ]
        seat_agents = {seat: market.create_agent(template, seat) for seat, template in enumerate(templates)}
        self._names = list(named_templates)
        self._descriptions = describe_agents(templates, seat_agents.values())
        new_seats = {seat for seat, template in enumerate(templates) if not isinstance(template, Trained)}
        self._training_data: TrainingData | None = None
        if self._keeps_training_data and isinstance(market, PredictionMarket):
            sources = dict(enumerate(map(AgentSource, templates, seat_agents.values())))
            self._training_data = TrainingData(market, sources)
        self._engine = _start_engine(market, seat_agents, new_seats, self._batch_factory)
        if record_every:
            self._record_history()

    @property
    def round(self) -> int:
        """The number of completed rounds."""
        return self._engine.market.t

    @property
    def rounds(self) -> int:
        """The total number of rounds."""
        return self._engine.market.rounds

    def run(self, n: int | None = None) -> Self:
        """Play further rounds.

        An exception from `progress`, or invalid probabilities from a custom `choice`, stops the run between
        two rounds. The competition can then be resumed by another call.

        Args:
            n: The number of rounds to play, at least 1. By default all remaining rounds are played.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            ValueError: If fewer than `n` rounds remain, in which case no round is played. Also if an agent or
                a custom rule returns an invalid value.
            AgentError: If an agent raises an exception.
            RuntimeError: If an earlier exception interrupted a round.
        """
        self._check_consistent()
        stop = self.rounds if n is None else self.round + check_int("the rounds to run", n, 1)
        if stop > self.rounds:
            raise ValueError(
                f"run({n:,}) would go past the end: {self.round:,} of {self.rounds:,} rounds are "
                "played. Call run() to finish, or make the competition with more rounds"
            )
        while self.round < stop:
            self._interrupted_task = "a round"
            try:
                self._engine.run_segment(int(min(stop, self._next_record)))
            except InvalidChoiceError:  # raised between two rounds
                self._interrupted_task = None
                raise
            self._interrupted_task = None
            if self.round == self._next_record < self.rounds:
                self._record_history()
            if self._progress:
                self._progress(self.round, self.rounds)
        return self

    def enter(
        self, agent: Any, *, name: str | None = None, **seat_rules: Unpack[EntrantRuleArguments]
    ) -> int:
        """Add a seat to the market.

        The entrant gets the random stream and the seed set that its seat would have had from the start, and
        the sequence of users does not change. Its seed set therefore needs training rows that no user will
        take. Leave such rows by passing a smaller `rounds` to the competition, or for ordered data a larger
        `first_user`. Under `feedback="iid"` the control's samples have used those rows, so a late entrant
        gets the next unused ones. An entering recommender serves its free users immediately.

        The entrant receives no delayed sample of a user who arrived before its entry.

        Args:
            agent: The entrant, in any form that `compete` accepts. A `Trained` agent learns no seed set, so
                `seed_size` must be omitted for it.
            name: The seat's name in tables and plots. The default is `agent_` followed by its index.
            **seat_rules: The entrant's `seed_size`, `price`, `cost` and `bias`, each as a single value. If
                `bias` is a `PerGroup`, the entrant's is a dict from groups to numbers. An omitted rule has
                the value that all seats share, with three exceptions. If the competition began with a
                `seed_size` for each seat, the entrant gets the default `seed_size`. If `bias` is set, the
                entrant's bias is 0. If `price` or `cost` is set for each seat, the entrant must be given its
                own.

        Returns:
            The index of the new seat.

        Raises:
            TypeError: If a keyword is not one of the per-seat rules.
            ValueError: If `name` is already in use, too few unused rows remain for the seed set, a required
                `price` or `cost` is missing, or only the entrant has a price.
            AgentError: If the entrant raises an exception. The competition is then unchanged.
        """
        self._check_consistent()
        old = self._engine.market
        seat = old.n_agents
        name = format_seat_name(seat) if name is None else str(name)
        if name in self._names:
            raise ValueError(f"there is already a seat named {name!r}: give the entrant another name=")
        template = old.draw_template(agent, seat)
        is_trained = isinstance(template, Trained)
        event = Event(self.round, "enter", seat, _format_rules(seat_rules))
        common_seed_size = old.membership.initial_rules.seed_size
        if is_trained and seat_rules.get("seed_size"):
            raise ValueError(
                f"a Trained agent learns no seed set, got seed_size={seat_rules['seed_size']!r}: omit it"
            )
        if is_trained and self.round:
            seat_rules = {"seed_size": 0} | seat_rules
        elif isinstance(common_seed_size, int) and old.rules.seed_size != common_seed_size:
            seat_rules = {"seed_size": common_seed_size} | seat_rules  # an earlier entrant had its own

        market = old.copy_with_config(
            old.rules.with_entrant(seat, seat_rules), old.membership.apply_event(event)
        )
        entrant = market.create_agent(template, seat)
        descriptions = describe_agents([template], [entrant])
        source = AgentSource(template, entrant) if self._training_data else None
        with market.rewind_for_entrant():
            entrant_engine = _start_engine(market, {seat: entrant}, set() if is_trained else {seat})
        entrants = entrant_engine.learners.export_agents()
        self._engine = Engine(market, self._export_agents() | entrants, new_seats=set())
        self._names.append(name)
        self._descriptions += descriptions
        if self._training_data and source:
            self._training_data.set_source(seat, source)
        if self.round in self._records:
            agents = self._select_agents_to_measure(seat, entrants[seat], previous_agent=None)
            with self._guard_task("a record"):
                self._records[self.round] = self._compute_updated_record(agents)
        return seat

    def leave(self, seat: int | str) -> Self:
        """Remove a seat from the market permanently.

        The seat makes no further predictions, cannot be selected, and learns nothing more. All seats keep
        their indices, and the result has the seat's agent in its state at this round. If no seat remains,
        users are unserved.

        Args:
            seat: The seat's index or name.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            ValueError: If there is no such seat, or it has already left.
        """
        self._check_consistent()
        old, seat = self._engine.market, self._resolve_seat(seat)
        market = old.copy_with_config(old.rules, old.membership.apply_event(Event(self.round, "leave", seat)))
        agents = self._export_agents()
        departed_agent = agents.pop(seat)
        self._engine = Engine(market, agents, new_seats=set())
        self._departed_agents[seat] = departed_agent
        return self

    def change(self, **rules: Unpack[RuleArguments]) -> Self:
        """Change rules for the users who have not yet arrived.

        A sample is routed under the seats and rules of the round in which its user arrived. For example, a
        new alliance does not share the delayed samples of earlier users. Reputations, switching costs and the
        statistics of bandit users take all earlier rounds into account, including the rounds before their
        rule was set.

        Setting a custom `choice` suspends the softmax's rules that it replaces, such as `alpha`. They apply
        again when `choice` changes back.

        Args:
            **rules: The new values, from `PredictionRules` or `RecommendationRules`. Other rules keep their
                values. `seed_size`, `quality`, `evaluate_losers`, `permute_labels`, `replace`, `first_user`
                and `keep_controls` cannot change.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            TypeError: If a keyword is not a rule of this market.
            ValueError: If a rule cannot change, a value is invalid, or too few unused rows remain for
                `feedback="iid"`.
        """
        self._check_consistent()
        old = self._engine.market
        changes, suspended_rules = self._suspend_replaced_rules(dict(rules))
        event = Event(self.round, "change", None, _format_rules(rules))
        self._engine.set_market(
            old.copy_with_config(old.rules.with_changes(changes), old.membership.apply_event(event))
        )
        self._suspended_rules = suspended_rules
        return self

    def get_training_rows(self, seat: int | str) -> np.ndarray:
        """Return the rows that a seat's agent has learned.

        The result excludes delayed samples that have not yet arrived, and the rows that a `Trained` agent
        learned before it took the seat.

        Args:
            seat: The seat's index or name. The seat may have left.

        Returns:
            An array of row indices of the data set, like `Result.users`. They are in the order of learning,
            starting with the seed set. A row appears once for each time that it was learned.

        Raises:
            ValueError: If there is no such seat, or this is a recommender market.
        """
        market, training_data = self._get_training_data("get_training_rows")
        return training_data.get_samples(market, self._find_seat(seat)).row_indices.copy()

    def add_training_rows(self, seat: int | str, rows: Any) -> Self:
        """Train a seat's agent on additional rows, as in a transfer of data between firms.

        The agent learns the rows immediately, with their true targets, in one call of `learn`. The call
        changes no later random draw, so the seed set of a later entrant, or the samples of a control that
        starts later, may contain some of the same rows. Added rows count as used when `Trained` checks for
        leakage.

        A held-out row can never be added. Neither can a future user or a future sample of the control, unless
        `replace=True`, under which any user may return. In ordered data, with or without replacement, only
        the rows that the market has reached can be added.

        Args:
            seat: The index or name of a present seat.
            rows: Row indices of the data set, such as those from another seat's `get_training_rows`.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            ValueError: If a row cannot be added, the seat has left, or this is a recommender market.
            AgentError: If the agent raises an exception. The competition is then unchanged, unless the agent
                cannot be copied: such an agent learns in place, so its exception ends the competition.
        """
        market, training_data = self._get_training_data("add_training_rows")
        seat, rows = self._resolve_seat(seat), validate_rows(market, rows)
        training_data.check_addable(market, rows)
        targets = market.get_true_targets(rows)
        samples = training_data.get_samples(market, seat).append_batch(rows, targets)
        agent = self._train_agent_copy(seat, learn_rows, rows, targets)
        self._set_agent(agent, samples, Event(self.round, "add_training_rows", seat, _format_row_count(rows)))
        market.added_rows = np.concatenate([market.added_rows, rows])
        return self

    def delete_training_rows(self, seat: int | str, rows: Any) -> Self:
        """Remove every sample of some rows from a seat's agent, by exact unlearning.

        The agent is rebuilt from its initial state and its remaining samples, which are replayed as described
        for `replace_agent`. It then equals an agent that never received the rows. If the agent has a method
        `unlearn(X, y)`, that method receives the deleted samples instead. Delayed samples cannot be deleted
        before they arrive, and still arrive after a deletion.

        Deletion is by row index. In `Phases`, one person has a row in each phase. To delete all rows of the
        people in the rows `claims`, pass `rows[np.isin(data.people[rows], data.people[claims])]`, where
        `rows` are the seat's training rows.

        The rows that a `Trained` agent learned before it took the seat can be deleted only through `unlearn`,
        which receives each such row once, with its true target. The agent's training record does not say
        which seat won a row, so take these rows from `get_training_rows` of the earlier competition. If the
        agent learned a row both then and in this seat, the first call deletes the samples of this seat, and a
        second call deletes the earlier one.

        Args:
            seat: The index or name of a present seat.
            rows: Row indices of the data set, from `get_training_rows(seat)`.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            ValueError: If the agent has not learned a row, or may have learned it before it took the seat and
                has no `unlearn`. Also if the seat has left, or this is a recommender market.
            AgentError: If the agent raises an exception. The competition is then unchanged, unless the agent
                cannot be copied.
        """
        market, training_data = self._get_training_data("delete_training_rows")
        seat, rows = self._resolve_seat(seat), np.unique(validate_rows(market, rows))
        agent = self._export_agent(seat)
        external_rows = training_data.find_external_rows(market, seat, agent, rows)
        samples = training_data.get_samples(market, seat)
        is_deleted = np.isin(samples.row_indices, rows)
        remaining = samples.select(~is_deleted)
        if can_unlearn(agent):
            deleted = samples.select(is_deleted).append_batch(
                external_rows, market.get_true_targets(external_rows)
            )
            agent = self._train_agent_copy(seat, unlearn_rows, deleted.row_indices, deleted.targets)
        elif len(rows):
            agent = training_data.sources[seat].create_agent(market, seat, agent)
            replay_samples(market, seat, agent, remaining)
        self._set_agent(
            agent, remaining, Event(self.round, "delete_training_rows", seat, _format_row_count(rows))
        )
        training_data.remove_external_rows(seat, external_rows)
        return self

    def replace_agent(self, seat: int | str, agent: Any) -> Self:
        """Replace a seat's agent with a new one, which learns the seat's samples.

        The seat keeps its index, name, rewards, reputation and returning users, which `leave` followed by
        `enter` would discard. Its delayed samples still arrive.

        The samples are replayed as they arrived. They have the targets that the seat received, including any
        label noise, and the seed set and each addition of rows are one call of `learn` each. The new agent
        gets the seat's original `Task`, and the seat's random stream from its start. Replacing an agent with
        an equal one therefore changes no winner. Calls of `predict` are not replayed, so anything that an
        agent learned or drew at random inside `predict` is lost.

        Args:
            seat: The index or name of a present seat.
            agent: The new agent, in any form that `compete` accepts. A `Trained` agent learns none of the
                seat's samples, and the seat's list of training rows becomes empty.

        Returns:
            This competition, so that calls can be chained.

        Raises:
            ValueError: If the seat has left, or this is a recommender market.
            AgentError: If the new agent raises an exception. The competition is then unchanged.
        """
        market, training_data = self._get_training_data("replace_agent")
        seat = self._resolve_seat(seat)
        template = market.draw_template(agent, seat)
        new_agent = market.create_agent(template, seat)
        (description,) = describe_agents([template], [new_agent])
        source = AgentSource(template, new_agent)
        samples = training_data.get_samples(market, seat).select(slice(0 if source.is_trained else None))
        replay_samples(market, seat, new_agent, samples)
        self._set_agent(new_agent, samples, Event(self.round, "replace_agent", seat, description.summary))
        training_data.set_source(seat, source)
        self._descriptions[seat] = description
        return self

    def shares(self, window: int | None = None) -> np.ndarray:
        """Return each seat's share of the most recent users.

        Args:
            window: The number of most recent rounds to count. All rounds so far are counted if it is omitted
                or exceeds their number.

        Returns:
            An array with the number of rounds that each seat won, divided by the rounds counted. All entries
            are 0 at round 0.

        Raises:
            ValueError: If `window` is not a positive integer.
        """
        market = self._engine.market
        start = 0 if window is None else max(self.round - check_int("window", window, 1), 0)
        return compute_shares(market.get_round_log(start).winners, market.n_agents)

    def result(self) -> Result:
        """Return the result of the rounds so far.

        Returns:
            A `Result`. Before the last round it holds copies of the agents, so later rounds do not change it.
            After the last round it holds the agents themselves.

        Raises:
            TypeError: If rounds remain and an agent cannot be copied.
            RuntimeError: If an earlier exception interrupted a round.
        """
        market = self._engine.market
        # The final result exposes the agents themselves, so a second one could see changes made to them.
        if self._final_result and self._final_result._membership is market.membership:
            return self._final_result
        seat_agents = self._export_agents() | self._departed_agents
        agents = [seat_agents[seat] for seat in range(market.n_agents)]
        if self.round < self.rounds:
            agents = [clone_agent(agent, "take a result only at the end") for agent in agents]
        labels = format_seat_labels(self._names, self._descriptions)
        records = dict(self._records)
        result = Result.from_market(market, agents, labels, self._seed, records)
        if self._record_every and self.round not in records:
            saw_last_user = market.membership.exit_rounds >= self.round
            records[self.round] = np.where(saw_last_user, result.population_quality, np.nan)
        if self.round == self.rounds:
            self._final_result = result
        return result

    def copy(self) -> Self:
        """Return an independent copy of this competition.

        The copy has the same future users and the same random streams. Any later difference between the two
        is therefore caused by the changes made to one of them. State that an agent keeps in a global variable
        or in its class is not copied, and remains shared.

        Returns:
            A `Competition` at the same round.

        Raises:
            TypeError: If an agent or a rule cannot be copied.
            RuntimeError: If an earlier exception interrupted a round.
        """
        self._check_consistent()
        data = self._engine.market.data
        try:
            clone = deep_copy(self, shared=(data, *vars(data).values()))
        except TypeError as error:
            raise TypeError(f"an agent or a rule cannot be copied: {error}") from error
        clone._progress = self._progress
        return clone

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_progress": None}

    def __repr__(self) -> str:
        market = self._engine.market
        seat_count = int(market.membership.is_present.sum())
        seats = f"{seat_count} agent{'s' * (seat_count != 1)} on {market.data.name}"
        return f"<Competition: {seats}, round {self.round:,} of {self.rounds:,}>"

    def _find_seat(self, seat: int | str) -> int:
        """Return the index of `seat`, which is an index or a name."""
        if isinstance(seat, str):
            if seat not in self._names:
                raise ValueError(f"there is no seat named {seat!r}: they are {format_values(self._names)}")
            seat = self._names.index(seat)
        return check_int("seat", seat, 0, len(self._names) - 1)

    def _resolve_seat(self, seat: int | str) -> int:
        """Return the index of `seat`, which must be the index or the name of a present seat."""
        membership, seat = self._engine.market.membership, self._find_seat(seat)
        if not membership.is_present[seat]:
            raise ValueError(f"seat {seat} has already left, at round {membership.exit_rounds[seat]:,}")
        return seat

    def _suspend_replaced_rules(self, changes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the rules to set, and the softmax's rules that are suspended under a custom `choice`."""
        rules = self._engine.market.rules
        choice = changes.get("choice", rules.choice)
        replaced_names = get_replaced_rules(choice) if isinstance(rules, PredictionRules) else ()
        values = self._suspended_rules | rules.get_non_defaults()
        defaults = {name: getattr(PredictionRules, name) for name in replaced_names}
        suspended_rules = {name: values[name] for name in replaced_names if name in values}
        return self._suspended_rules | defaults | changes, suspended_rules

    def _get_training_data(self, method: str) -> tuple[Any, TrainingData]:
        """Return the market and its seats' training data, or raise ValueError for the caller `method`."""
        self._check_consistent()
        if self._training_data is None:
            raise ValueError(
                f"{method} is for a prediction market, but a recommender learns clicks and not the rows of a "
                "Dataset: to change its seats, use enter() and leave()"
            )
        return self._engine.market, self._training_data

    def _train_agent_copy(self, seat: int, train: Callable[..., None], rows: Any, targets: Any) -> Any:
        """Return a copy of the agent in `seat` after `train`, so that an error leaves the agent unchanged."""
        agent = self._export_agent(seat)
        if not len(rows):
            return agent
        try:
            agent = deep_copy(agent)
        except TypeError:
            if self._final_result:
                _ = self._final_result.agents  # This measures an agent that cannot be copied.
            self._interrupted_task = _LEARNING
        train(self._engine.market, seat, agent, rows, targets)
        self._interrupted_task = None
        return agent

    def _set_agent(self, agent: Any, samples: SeatSamples, event: Event) -> None:
        """Put `agent`, which has learned `samples`, in the seat of `event`, and record that."""
        market, training_data = self._get_training_data(event.kind)
        seat, records = event.seat, {}
        assert seat is not None
        if self.round in self._records:
            agents = self._select_agents_to_measure(seat, agent, self._export_agent(seat))
            records[self.round] = self._compute_updated_record(agents)
        with self._guard_task(_LEARNING):
            self._engine.replace_agent(seat, agent, samples.row_indices)
        self._records |= records
        training_data.set_samples(seat, samples)
        market.membership = market.membership.apply_event(event)

    def _export_agents(self) -> dict[int, Any]:
        """Return the present agents by seat."""
        with self._guard_task(_LEARNING):
            return self._engine.export_agents()

    def _export_agent(self, seat: int) -> Any:
        with self._guard_task(_LEARNING):
            return self._engine.export_agent(seat)

    @contextmanager
    def _guard_task(self, task: str) -> Iterator[None]:
        """Return a context in which an exception ends the competition, with `task` as the stated cause."""
        self._check_consistent()
        self._interrupted_task = task
        yield
        self._interrupted_task = None

    def _record_history(self) -> None:
        """Record population quality. The rest of the history follows from the round log."""
        self._records[self.round] = self._evaluate_agents(self._export_agents())
        self._next_record += self._record_every or 0

    def _select_agents_to_measure(self, seat: int, agent: Any, previous_agent: Any) -> dict[int, Any]:
        """Return, by seat, the agents whose population quality changes when `agent` takes `seat`.

        The population excludes the rows of every agent's training record, so a new record affects all seats.
        """
        has_same_record = get_training_record(agent) is get_training_record(previous_agent)
        return ({} if has_same_record else self._export_agents()) | {seat: agent}

    def _compute_updated_record(self, agents: dict[int, Any]) -> np.ndarray:
        """Return a copy of this round's record, which earlier results share, with `agents` measured again."""
        record = np.resize(self._records[self.round], self._engine.market.n_agents)
        record[list(agents)] = self._create_evaluation(agents).means
        return record

    def _evaluate_agents(self, agents: dict[int, Any]) -> np.ndarray:
        """Return population quality by seat, with NaN for the seats that are not in `agents`."""
        market = self._engine.market
        self._interrupted_task = "a record"
        qualities = np.full(market.n_agents, np.nan)
        if agents:
            qualities[list(agents)] = self._create_evaluation(agents).means
        self._interrupted_task = None
        return qualities

    def _create_evaluation(self, agents: dict[int, Any]) -> Evaluation:
        market = self._engine.market
        return Evaluation(market.data, market.rules, agents, market.get_label_names(0), rounds=self.round)

    def _check_consistent(self) -> None:
        """Raise `RuntimeError` if an exception has left the agents and the market out of step."""
        if self._interrupted_task:
            raise RuntimeError(
                f"an error or Ctrl-C interrupted {self._interrupted_task} near round {self.round:,}, so this "
                "competition cannot go on: start again, or from a copy() that was made earlier"
            )


class _WholeRunCompetition(Competition):
    """The competition of `compete`. No caller can change its agents, so it copies none for a rebuild."""

    _keeps_training_data = False


def _start_engine(
    market: Market, agents: dict[int, Any], new_seats: set[int], batch_factory: BatchFactory | None = None
) -> Engine:
    """Return an engine whose agents have learned their seed sets, or served their free users."""
    engine = Engine(market, agents, new_seats, batch_factory)
    while market.t < 0:
        engine.run_segment(0)
    return engine


def _format_row_count(rows: np.ndarray) -> str:
    return "1 row" if len(rows) == 1 else f"{len(rows):,} rows"


def _format_rules(rules: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={format_label(value)}" for name, value in rules.items())
