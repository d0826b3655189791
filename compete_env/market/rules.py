"""Each market's rules, declared once for the library, the kernels, the command line and saved results."""

import difflib
import inspect
import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, Self, get_args

from compete_env._core.checks import (
    allow_none,
    check_bool,
    check_float,
    check_int,
    check_nonnegative,
    check_option,
)
from compete_env.agents.protocols import clone_agent
from compete_env.market.choices import UCB, EpsilonGreedy, Reputation
from compete_env.market.rule_records import is_custom
from compete_env.market.values import (
    PerAgent,
    PerGroup,
    PerOutput,
    PerUser,
    append_seat_value,
    validate_seat_values,
)

MAX_ROUNDS = 10_000_000
DEFAULT_ROUNDS = 2000

_Feedback = Literal["winner", "iid", "all"]
_Quality = Literal["squared", "absolute", "brier", "log"]
_PredictionReward = Literal["win", "probability"]
_RecommendationReward = Literal["win", "click"]
_FEEDBACK_OPTIONS = get_args(_Feedback)
_QUALITY_OPTIONS = get_args(_Quality)

# Takes a rule's name and value, and returns the normalized value or raises ValueError.
type Validator = Callable[[str, Any], Any]


class UnknownRuleError(TypeError, ValueError):
    """A keyword argument that is not a rule of this market.

    It is also a `TypeError` with Python's "unexpected keyword argument" text, because libraries use that
    to detect which arguments an environment accepts.
    """


def clone_rule(rule: Any) -> Any:
    """Return a deep copy of the custom `rule`, so that runs and markets share no state."""
    return clone_agent(rule, "make that part of the rule when it is first called")


def _declare_rule(default: Any, validator: Validator, description: str, options: tuple[Any, ...] = ()) -> Any:
    """Return a dataclass field whose metadata holds `validator`, `description` and `options`.

    `description` is the rule's reference. Its first sentence is the command line's `help`.
    """
    description = " ".join(description.split())
    summary = description.partition(". ")[0].removesuffix(".") + "."
    metadata = {"check": validator, "description": description, "help": summary, "options": options}
    return field(default=default, metadata=metadata)


def _document_rules[T: "type[Rules]"](rules_class: T) -> T:
    """Append an `Args` section to the docstring of `rules_class`, with each rule that it declares itself."""
    lines = [inspect.cleandoc(rules_class.__doc__ or ""), "", "Args:"]
    for name in inspect.get_annotations(rules_class):
        if metadata := rules_class.__dataclass_fields__[name].metadata:
            entry = f"{name}: {metadata['description']} The default is `{getattr(rules_class, name)!r}`."
            lines += textwrap.wrap(
                entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
            )
    rules_class.__doc__ = "\n".join(lines)
    return rules_class


def _declare_enum_rule(options: tuple[str, ...], description: str) -> Any:
    """Return a field whose value must be one of `options`. The first is the default."""
    return _declare_rule(options[0], partial(check_option, options=options), description, options)


def _allow_per_agent(validator: Validator) -> Validator:
    """Extend `validator` to also accept a `PerAgent` of valid values."""
    return partial(validate_seat_values, check=validator)


def _validate_seat_amount(name: str, value: Any) -> float | PerOutput:
    if callable(value):
        raise ValueError(f"{name} is a function: pass {name}=PerOutput(function), got {value!r}")
    return value if isinstance(value, PerOutput) else check_float(name, value)


def _validate_quality(name: str, value: Any) -> Any:
    if not (callable(value) or isinstance(value, PerOutput)):
        check_option(f"{name}, unless it is a function or PerOutput(...),", value, (None, *_QUALITY_OPTIONS))
    return value


def _validate_prediction_feedback(name: str, value: Any) -> Any:
    is_function = callable(value) and not isinstance(value, type)
    if not (is_function or (isinstance(value, str) and value in _FEEDBACK_OPTIONS)):
        options = ", ".join(map(repr, _FEEDBACK_OPTIONS))
        raise ValueError(f"{name} must be one of {options}, or a function(event, rng), got {value!r}")
    return value


def _validate_scalar_alpha(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or math.isnan(value):
        raise ValueError(
            f"{name} must be a number (finite or infinite), PerUser(...) or PerGroup(by, {{group: number}}), "
            f"got {value!r}"
        )
    return float(value)


def _validate_alpha(name: str, value: Any) -> float | PerUser | PerGroup:
    if isinstance(value, PerGroup):
        alphas = {group: _validate_scalar_alpha(name, alpha) for group, alpha in value.values}
        return PerGroup(value.by, alphas)
    return value if isinstance(value, PerUser) else _validate_scalar_alpha(name, value)


def _validate_bias(name: str, value: Any) -> PerAgent | PerGroup | None:
    if value is None:
        return None
    rows = [row for _, row in value.values] if isinstance(value, PerGroup) else [value]
    if not all(isinstance(row, PerAgent) for row in rows):
        raise ValueError(f"{name} must be PerAgent([...]) or PerGroup(by, {{group: [...]}}), got {value!r}")
    return validate_seat_values(name, value, check_float)


def _is_collection(value: Any) -> bool:
    return isinstance(value, tuple | list | set | frozenset | range)


def _validate_alliances(name: str, value: Any) -> tuple[tuple[int, ...], ...]:
    if value is None:
        return ()
    if not (_is_collection(value) and all(map(_is_collection, value))):
        raise ValueError(f"{name} must be groups of seats, such as ((0, 1), (2, 3)), got {value!r}")
    alliances = tuple(tuple(check_int(f"a seat in {name}", seat) for seat in alliance) for alliance in value)
    seats = [seat for alliance in alliances for seat in alliance]
    if duplicates := [seat for seat in seats if seats.count(seat) > 1]:
        raise ValueError(f"{name} overlap: seat {duplicates[0]} appears more than once in {value!r}")
    return alliances


def _validate_prediction_choice(name: str, value: Any) -> Any:
    is_custom_rule = (callable(value) or hasattr(value, "probabilities")) and not isinstance(value, type)
    if not (value is None or isinstance(value, Reputation) or is_custom_rule):
        raise ValueError(
            f"{name} in a prediction market must be None (the softmax), Reputation(...), a function from "
            f"qualities to probabilities, or an object with probabilities(qualities, user, round), "
            f"got {value!r}"
        )
    return value


def _validate_recommendation_choice(name: str, value: Any) -> Any:
    if value is None:
        return EpsilonGreedy()
    is_custom_rule = hasattr(value, "choose") and hasattr(value, "learn") and not isinstance(value, type)
    if not (isinstance(value, EpsilonGreedy | UCB | Reputation) or is_custom_rule):
        raise ValueError(
            f"{name} in a recommender market must be EpsilonGreedy(...), UCB(...), Reputation(...) or an "
            f"object with choose(user) and learn(user, seat, click), got {value!r}"
        )
    if isinstance(value, Reputation) and value.initial_score is not None:
        check_float(
            "initial_score, which is a click rate in a recommender market,", value.initial_score, 0, 1
        )
    return value


_validate_probability = partial(check_float, minimum=0, maximum=1)
_validate_amount = _allow_per_agent(_validate_seat_amount)
_validate_seed_size = _allow_per_agent(partial(check_int, maximum=MAX_ROUNDS))


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The base class of a market's rules, which are validated on construction.

    Each field's metadata holds its validator (`check`), its `help` text and its `options`.

    Attributes:
        market: The market's name in error messages.
        immutable_rules: Maps each rule that cannot change during a run to the reason.
    """

    market: ClassVar[str]
    immutable_rules: ClassVar[dict[str, str]]

    def __post_init__(self) -> None:
        for rule in fields(self):
            if (value := getattr(self, rule.name)) is not rule.default:
                object.__setattr__(self, rule.name, rule.metadata["check"](rule.name, value))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Create the rules from `values`, a dict by rule name.

        Raises:
            UnknownRuleError: If a name is not a rule of this market.
            ValueError: If a value is invalid.

        :meta private:
        """
        cls._check_rule_names(values)
        return cls(**values)

    @classmethod
    def validate_rule(cls, name: str, value: Any) -> Any:
        """Validate and return `value` for the rule `name`, ignoring constraints between rules.

        :meta private:
        """
        cls._check_rule_names([name])
        rule = cls.__dataclass_fields__[name]
        return value if value is rule.default else rule.metadata["check"](name, value)

    @classmethod
    def _check_rule_names(cls, names: Iterable[str]) -> None:
        """Raise UnknownRuleError if one of `names` is misspelled or belongs to another market."""
        known_names = [rule.name for rule in fields(cls)]
        for name in names:
            if name in known_names:
                continue
            if any(name in other.__dataclass_fields__ for other in (StrategyRules, RecommendationRules)):
                message = f"the rule {name!r} does not apply to the {cls.market} market"
            elif matches := difflib.get_close_matches(name, known_names, n=1):
                message = f"unknown rule {name!r}: did you mean {matches[0]!r}?"
            else:
                message = f"unknown rule {name!r}: the rules are {', '.join(known_names)}"
            raise UnknownRuleError(f"{message} (unexpected keyword argument {name!r})")

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, by rule name.

        :meta private:
        """
        return {
            rule.name: value for rule in fields(self) if (value := getattr(self, rule.name)) != rule.default
        }

    def get_differences(self, other: Self) -> set[str]:
        """Return the names of the rules that differ in `other`. Custom rules are compared by identity.

        :meta private:
        """
        pairs = {name: (value, getattr(other, name)) for name, value in vars(self).items()}
        return {
            name
            for name, (left, right) in pairs.items()
            if left is not right and (is_custom(left) or is_custom(right) or left != right)
        }

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with `changes`, a dict by rule name, for a market that has already started.

        Raises:
            ValueError: If a changed rule is in `immutable_rules`, or a value is invalid.

        :meta private:
        """
        for name, value in changes.items():
            if reason := self.immutable_rules.get(name):
                raise ValueError(f"{name} cannot change during a run, got {name}={value!r}: {reason}")
        return self.from_dict({**vars(self), **changes})

    def with_entrant(self, n_agents: int, entrant_rules: Mapping[str, Any]) -> Self:
        """Return a copy that covers one more seat.

        Args:
            n_agents: The number of seats before the entry.
            entrant_rules: The entrant's values of per-seat rules. For any other rule, it has the value
                that all seats share, or else the default.

        Raises:
            UnknownRuleError: If `entrant_rules` has a rule that cannot vary by seat.
            ValueError: If the entrant's price or cost is missing, or it alone has a price.

        :meta private:
        """
        defaults = {rule.name: rule.default for rule in fields(self) if PerAgent in get_args(rule.type)}
        for name in entrant_rules:
            if name not in defaults:
                raise UnknownRuleError(
                    f"enter() accepts the per-seat rules {', '.join(defaults)}, got {name!r}: "
                    "use change() to set a rule for all seats"
                )
        changes = {}
        for name, default in defaults.items():
            value = getattr(self, name)
            if name == "price" and value is None and name in entrant_rules:
                raise ValueError(
                    f"the entrant has price={entrant_rules[name]!r}, but the other seats have no price: "
                    "set price at the start, or with change() before the entry"
                )
            if name in ("price", "cost") and isinstance(value, PerAgent) and name not in entrant_rules:
                raise ValueError(f"{name}={value!r} varies by seat, so the entrant needs {name}= too")
            if name in entrant_rules or isinstance(value, PerAgent | PerGroup):
                entrant_value = entrant_rules.get(name, default or 0)
                changes[name] = append_seat_value(name, value, n_agents, entrant_value)
        return self.from_dict(vars(self) | changes)

    def format_settings(self, *settings: str) -> str:
        """Join `settings` and the non-default rules into one comma-separated line.

        :meta private:
        """
        non_defaults = [f"{name}={value!r}" for name, value in self.get_non_defaults().items()]
        return ", ".join([*settings, *non_defaults])


@_document_rules
@dataclass(frozen=True, kw_only=True)
class PredictionRules(Rules):
    """The rules of a prediction market.

    Pass rules as keyword arguments of `compete`, `Competition`, `sweep`, `tournament` or an environment.
    `Result.rules` is an instance of this class. The defaults are the market of Ginart et al. (2021). An
    unknown rule or an invalid value raises an error that names the rule.

    With k seats present, a user selects seat i with probability
    `(1 - epsilon) * softmax(alpha * utility + bias)[i] + epsilon / k`. A seat's utility is its score, minus
    any price and switching cost. By default, its score is the quality of its output for this user.

    An object that is passed as `choice`, `quality` or `feedback` may keep state, because each run and each
    market has its own copy. A plain function is not copied, so it must keep no state in a closure or a global
    variable.

    `Competition.change` can change every rule except `seed_size`, `quality`, `evaluate_losers`,
    `permute_labels`, `replace`, `first_user` and `keep_controls`.
    """

    market = "prediction"
    immutable_rules: ClassVar = {
        "seed_size": "the seed sets are already sampled; pass an entrant's seed_size to enter()",
        "quality": "the measures would mix two scales",
        "evaluate_losers": "agent_quality would mix two sets of users",
        "permute_labels": "the agents have already learned the label permutation",
        **dict.fromkeys(("replace", "first_user", "keep_controls"), "it determines the sequence of users"),
    }

    alpha: float | PerUser | PerGroup = _declare_rule(
        2.0,
        _validate_alpha,
        """The inverse temperature of the users' softmax over quality; may be inf. At 0 users ignore quality
        and price. At infinity they select the seat with the best utility, and utilities within about 1e-12
        tie if there are prices. A negative value makes users prefer worse seats. Its effect depends on the
        scale of `quality`. A `PerGroup` sets it for each group of users, and a `PerUser` samples it for each
        user.""",
    )
    seed_size: int | PerAgent = _declare_rule(
        3,
        _validate_seed_size,
        """The number of rows in each seat's seed set. It is a nonnegative integer or a
        `PerAgent`. Each agent learns its seed set before round 0, in one call of `learn`, and with 0 that
        call is omitted. Unless `replace=True`, the seed sets share no row with each other or with the
        users.""",
    )
    feedback: _Feedback | Callable[..., Any] = _declare_rule(
        "winner",
        _validate_prediction_feedback,
        """The feedback routing: 'winner', 'iid' (an independent sample instead) or 'all'. Under `"winner"`,
        the winner learns the user's row. `"iid"` is the control of Ginart et al. (2021): the winner learns a
        fresh random row instead, which removes the selection bias from its data. The control uses two rows in
        each round, so `rounds` is required if that would shorten the default, and ordered data requires
        `keep_controls`. Under `"all"`, every seat learns every user's row, even if the user is unserved. The
        value can also be a function `(event, rng)` that receives a `FeedbackEvent` and a NumPy generator
        after each round, and returns a list of `Feedback`. An exception or an invalid result from it ends the
        run with an error that names the round and the row ID. Among the environments, only the prediction
        environment accepts a function.""",
        options=_FEEDBACK_OPTIONS,
    )
    replace: bool = _declare_rule(
        False,
        check_bool,
        """Sample rows with replacement, so that rounds can exceed the row count. This applies to users, seed
        sets and the control's samples. Users can then return, which favors a learner that memorizes its rows.
        In ordered data, the users instead start again from the first one when they run out.""",
    )
    first_user: int | None = _declare_rule(
        None,
        allow_none(check_int),
        """For ordered data, the row index of the first user. The seed sets are drawn from all rows before it,
        so it must be at least their total size, which is also what None means. Set it to keep the users the
        same in runs with different seats or seed sizes, or to leave rows for an entrant's seed set. It is
        refused for unordered data and for `split="test"`.""",
    )
    keep_controls: bool = _declare_rule(
        False,
        check_bool,
        """For ordered data, reserve the 'iid' control rows under any feedback rule. The rows after the seed
        sets form consecutive pairs. One row of each pair, chosen at random, is the user, and the other is the
        control's sample. `feedback="iid"` requires this rule, and so does any run that should have the same
        users as the control. It is refused for unordered data.""",
    )
    choice: Any = _declare_rule(
        None,
        _validate_prediction_choice,
        """The users' selection policy, such as Reputation(100, 0.1). With None, a seat's score in the softmax
        is the quality of its current output. With `Reputation`, it is the seat's mean quality on its recent
        users. A custom rule replaces the softmax, and has one of two forms. A function maps the qualities of
        the participating seats, in seat order, to probabilities that sum to 1. An object has a method
        `probabilities(qualities, user, round)` that returns a probability for every seat, and optionally
        `reset(task, rng)` and `learn(user, seat, quality)`. If its probabilities sum to less than 1, the user
        is unserved with the remaining probability. Both forms receive quality minus price if there are
        prices. Both exclude `alpha`, `bias` and `switching_cost`, and a function also excludes
        `outside_option`. Probabilities that are negative, not finite or sum to more than 1 raise
        `ValueError`, and the round is not played.""",
        options=(Reputation,),
    )
    epsilon: float = _declare_rule(
        0.0,
        _validate_probability,
        """The probability that a user selects a seat uniformly at random. Such a user never takes the outside
        option. The rule also applies under a custom `choice`, and is independent of the `epsilon` of
        `Reputation`.""",
    )
    bias: PerAgent | PerGroup | None = _declare_rule(
        None,
        _validate_bias,
        """The offset added to each seat's logit: PerAgent or PerGroup. It models a preference that is
        unrelated to quality, and is not multiplied by `alpha`. `PerAgent([...])` has a number for each seat,
        and `PerGroup(by, {group: [...]})` has such a list for each group of users. At infinite `alpha`, it
        only weights the seats that tie.""",
    )
    outside_option: float | None = _declare_rule(
        None,
        allow_none(check_float),
        """The score of selecting no seat. It is a further option in the softmax, without a price, bias or
        switching cost. If the user takes it, no seat wins, and no seat learns unless `feedback` is `"all"` or
        a function. It is also the quality at which every measure counts an unserved user. With None, the
        softmax always selects a seat, and a user who is unserved for another reason counts at the lowest
        possible quality.""",
    )
    switching_cost: float = _declare_rule(
        0.0,
        check_float,
        """A returning user's penalty on every seat except their previous one. It is in units of quality, and
        does not apply until a seat has served the user. It affects only the selection, so
        `Result.user_surplus` does not deduct it. It requires `replace=True`, because otherwise no user
        returns.""",
    )
    price: float | PerOutput | PerAgent | None = _declare_rule(
        None,
        allow_none(_validate_amount),
        """The amount that the user pays the winner. It is in units of quality, and is a number, a
        `PerOutput`, or a `PerAgent` of either. Users compare each seat's score minus its price, and the
        winner's reward becomes `price - cost` instead of 1. A price that all seats share affects the
        selection only if there is an `outside_option`.""",
    )
    cost: float | PerOutput | PerAgent = _declare_rule(
        0.0,
        _validate_amount,
        """The winner's cost of serving a user; it requires a price. It takes the same forms as `price`. It
        reduces the winner's reward, and does not affect the users.""",
    )
    feedback_rate: float = _declare_rule(
        1.0,
        _validate_probability,
        """The probability that a user provides a label. In the other rounds the winner is still rewarded, but
        it receives no sample.""",
    )
    label_noise: float = _declare_rule(
        0.0,
        _validate_probability,
        """The probability that a provided label is incorrect. In classification, the label is replaced by one
        of the other classes, chosen uniformly. In other tasks, the target is replaced by that of a random
        training row. Seed sets and all qualities use the true targets.""",
    )
    delay: int = _declare_rule(
        0,
        partial(check_int, maximum=MAX_ROUNDS),
        """The number of rounds before a sample is learned. With 0, a sample is learned before the next user
        arrives. Samples that have not arrived by the end of the run are dropped.""",
    )
    alliances: Collection[Collection[int]] = _declare_rule(
        (),
        _validate_alliances,
        """Groups of seats that share their samples: ((0, 1), (2, 3)). When a seat wins a sample, every member
        of its alliance learns it. The members keep their own seed sets, users and rewards. Seats are given by
        index, and each can be in at most one alliance.""",
    )
    quality: _Quality | Callable[..., Any] | PerOutput | None = _declare_rule(
        None,
        _validate_quality,
        """The metric: 'squared' or 'absolute' error, or the 'brier' or 'log' score. A higher quality is
        always better, and the same metric is used for the selection and for all measures. None means accuracy
        (1 or 0) in classification, and `"squared"` in regression. For regression, `"squared"` is
        `-(prediction - target) ** 2` and `"absolute"` is `-abs(prediction - target)`. For classification,
        `"brier"` is `-sum((p - one_hot(target)) ** 2)`, from -2 to 0, and `"log"` is
        `ln(max(p[target], 1e-7))`, where `p` comes from the agent's `predict_proba`. A custom metric is
        either a function `(target, predictions)` that returns one number for each prediction for one user, or
        a `PerOutput`, which also receives the input. It is called only on outputs that the agents gave.
        Generation requires a custom metric.""",
        options=_QUALITY_OPTIONS,
    )
    reward: _PredictionReward = _declare_enum_rule(
        get_args(_PredictionReward),
        """Reward the 'win', or its 'probability'. Under `"win"`, the winner receives 1, or `price - cost` if
        there are prices. Under `"probability"`, every seat receives that amount times its probability of
        winning, which has the same mean and a lower variance. The sample still goes to the sampled winner.
        This reward tells a losing seat whether it was correct, which leaks labels, so never evaluate a policy
        with it.""",
    )
    permute_labels: bool = _declare_rule(
        False,
        check_bool,
        """Permute the labels at random in each episode. A policy then cannot memorize the classes, and must
        learn them from the samples that it wins. The permutation is the `label_names` of the result or the
        environment. A custom `quality` receives the true labels. The rule requires classification data.""",
    )
    evaluate_losers: bool = _declare_rule(
        True,
        check_bool,
        """Ask every seat for an output; under Reputation, False asks only the selected one. False saves model
        calls, and requires a `Reputation` and constant prices, as well as constant costs under
        `reward="probability"`. It changes no winner unless an agent's `predict` changes the agent's state.
        `Result.agent_quality` then covers only the users that a seat served.""",
    )
    record_predictions: bool = _declare_rule(
        False,
        check_bool,
        """Keep every output for Result.predictions. The record has one row for each round and each seat that
        gave an output.""",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        non_defaults = self.get_non_defaults()
        for name in get_replaced_rules(self.choice):
            if name in non_defaults:
                raise ValueError(
                    f"{name} belongs to the softmax, which a custom choice replaces: "
                    f"remove {name}={non_defaults[name]!r}"
                )
        if not self.evaluate_losers:
            self._check_selection_precedes_outputs()
        if (
            isinstance(self.choice, Reputation)
            and self.choice.initial_score is None
            and self.has_custom_quality
        ):
            raise ValueError(
                "a custom quality has no known best value to use as the reputation of a seat that has served "
                f"no user: pass Reputation(..., initial_score=), got choice={self.choice!r}"
            )
        if self.switching_cost and not self.replace:
            raise ValueError(
                f"switching_cost={self.switching_cost} needs replace=True, since otherwise no user returns"
            )
        if "cost" in non_defaults and self.price is None:
            raise ValueError(
                "cost needs a price, since the winner's reward is price - cost, "
                f"got cost={self.cost!r} and price=None"
            )

    def _check_selection_precedes_outputs(self) -> None:
        """Raise ValueError if the selection or a loser's reward depends on the outputs of the round."""
        if not isinstance(self.choice, Reputation):
            conflict = f"choice=Reputation(...), since other users select by the outputs, got {self.choice!r}"
        elif self.is_per_output("price"):
            conflict = f"constant prices, since users select by price, got price={self.price!r}"
        elif self.is_per_output("cost") and self.reward == "probability":
            conflict = f"constant costs under reward='probability', got cost={self.cost!r}"
        else:
            return
        raise ValueError(f"evaluate_losers=False needs {conflict}")

    def is_per_output(self, name: str) -> bool:
        """Return whether the rule `name`, "price" or "cost", is a `PerOutput` for any seat.

        :meta private:
        """
        return is_custom(getattr(self, name))

    @property
    def has_custom_quality(self) -> bool:
        """Whether `quality` is a function or a `PerOutput`.

        :meta private:
        """
        return is_custom(self.quality)

    @property
    def scores_probabilities(self) -> bool:
        """Whether quality is a proper score of the agents' class probabilities.

        :meta private:
        """
        return self.quality in ("brier", "log")

    @property
    def can_select_no_seat(self) -> bool:
        """Whether a user can select no seat even though one is available.

        :meta private:
        """
        return self.outside_option is not None or hasattr(self.choice, "probabilities")


def get_replaced_rules(choice: Any) -> tuple[str, ...]:
    """Return the names of the rules that have no effect under `choice`.

    An object with `probabilities` can select no seat, so `outside_option` still applies to it.
    """
    if hasattr(choice, "probabilities"):
        return "alpha", "bias", "switching_cost"
    return ("alpha", "bias", "switching_cost", "outside_option") if callable(choice) else ()


@_document_rules
@dataclass(frozen=True, kw_only=True)
class StrategyRules(PredictionRules):
    """The rules of `strategy_env`, in which each seat decides whether to abstain, enter or bid.

    All rules of `PredictionRules` apply, in addition to the following.
    """

    market = "strategy"

    entry_cost: float | PerAgent = _declare_rule(
        0.25,
        _allow_per_agent(check_nonnegative),
        """The cost of each entry or bid. It is a nonnegative number or a `PerAgent`. It is deducted from the
        reward of every seat that enters or bids in a round, whether the seat wins or loses.""",
    )
    budget: int | PerAgent = _declare_rule(
        0,
        _allow_per_agent(partial(check_int, maximum=2**31)),
        """The number of users that a seat can buy. It is a nonnegative integer or a `PerAgent`, and covers
        one episode. If any seats with a remaining budget bid, the winner is drawn uniformly from them,
        regardless of quality, and spends one unit. A bid without a remaining budget counts as an entry.""",
    )


def _override_default(name: str, default: Any, description: str | None = None) -> Any:
    """Return the field `name` of `PredictionRules` with another `default`, and optionally `description`."""
    metadata = PredictionRules.__dataclass_fields__[name].metadata
    return _declare_rule(
        default, metadata["check"], description or metadata["description"], metadata["options"]
    )


@_document_rules
@dataclass(frozen=True, kw_only=True)
class PricingRules(PredictionRules):
    """The rules of `pricing_env`, in which the seats set the prices and users have an outside option.

    The rules of `PredictionRules` apply, with the following differences.
    """

    market = "pricing"

    alpha: float | PerUser | PerGroup = _override_default(
        "alpha",
        8.0,
        """The inverse temperature of the users' softmax over quality minus price. It accepts the same values
        as in `PredictionRules`.""",
    )
    outside_option: float | None = _override_default(
        "outside_option",
        0.0,
        """The quality of not buying. The default is meant for accuracy. For regression, or with any other
        `quality`, `pricing_env` requires this rule: pass a number, or None if every user must buy.""",
    )
    price: float | PerOutput | PerAgent | None = _override_default(
        "price",
        0.0,
        """The price of a seat that has not yet posted one. It cannot be passed, because the seats post their
        own prices in each round.""",
    )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Create the rules from `values`, which must not contain `price`.

        :meta private:
        """
        if "price" in values:
            raise UnknownRuleError(
                f"price={values['price']!r} does not apply to the pricing market, where the seats post "
                "their own price in each round: prices= sets the price levels"
            )
        return super().from_dict(values)


@dataclass(frozen=True, kw_only=True)
class GameRules(PredictionRules):
    """The prediction market's rules under a `Game`, which may set prices, so `cost` needs no `price`."""

    price: float | PerOutput | PerAgent | None = _override_default("price", 0.0)


@_document_rules
@dataclass(frozen=True, kw_only=True)
class RecommendationRules(Rules):
    """The rules of a recommender market: how users select a seat, and which seats learn from a click.

    Pass them as keyword arguments wherever the data is a `Preferences` matrix. `Competition.change` can
    change every rule except `seed_size`.
    """

    market = "recommender"
    immutable_rules: ClassVar = {
        "seed_size": "the free users are already served; pass an entrant's seed_size to enter()"
    }

    choice: Any = _declare_rule(
        EpsilonGreedy(),
        _validate_recommendation_choice,
        """The users' selection policy: EpsilonGreedy(), UCB() or Reputation(). Under `EpsilonGreedy` and
        `UCB`, each user relies on their own experience. Under `Reputation`, all users see each seat's recent
        click rate. A custom rule is an object with the methods `choose(user)`, which returns the index of a
        present seat, and `learn(user, seat, click)`. It may also have `reset(task, rng)`, and
        `set_seats(seats)`, which receives the indices of the present seats after an entry or an exit. Each
        run and each market has its own copy of the object.""",
        options=(EpsilonGreedy, UCB, Reputation),
    )
    seed_size: int | PerAgent = _declare_rule(
        0,
        _validate_seed_size,
        """The number of free users that each seat serves first. It is a nonnegative integer or a `PerAgent`.
        Free users are drawn uniformly and assigned to the seat before round 0. The recommender learns from
        their clicks, and they count toward its `Reputation`. They do not count in the rounds, the rewards,
        the result or the users' own experience.""",
    )
    feedback: _Feedback = _declare_enum_rule(
        _FEEDBACK_OPTIONS,
        """The feedback routing: 'winner', 'iid' (an independent user instead) or 'all'. Under `"winner"`, the
        selected seat learns the user, the item and the click. `"iid"` is the control: the selected seat
        serves and learns from a freshly drawn user, and the user who selected it counts that click as their
        own experience. Under `"all"`, every seat learns every outcome. A function is not accepted.""",
    )
    reward: _RecommendationReward = _declare_enum_rule(
        get_args(_RecommendationReward),
        """Reward the 'win' (being selected), or the 'click'. The selected seat receives 1 under `"win"`.
        Under `"click"`, it receives 1 only if the user clicks.""",
    )
