"""Rule values that vary by seat, by user, by group of users, by output or by episode."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from compete_env._core.checks import check_nonnegative
from compete_env.agents.labels import format_label
from compete_env.agents.protocols import is_policy
from compete_env.data import Grouping
from compete_env.market.streams import draw_seat_uniforms

_BLOCK_SIZE = 1024  # Values are sampled in blocks of a fixed size, so that they do not depend on `rounds`.


@dataclass(frozen=True, init=False)
class PerAgent:
    """A rule value that differs between seats.

    The rules `seed_size`, `bias`, `price`, `cost`, `entry_cost` and `budget` accept it, as does an
    environment's `learner`. A plain list cannot serve this purpose, because `sweep` reads a list as the
    values to compare.

    Args:
        values: A sequence with one value for each seat, in seat order. The market checks its length.

    Raises:
        ValueError: If `values` is a string, a set, a dict, or a Series whose index is not 0, 1, 2 and so on.

    Example:
        >>> import compete_env as ce
        >>> market = ce.Competition("digits", [ce.KNN()] * 2, seed_size=ce.PerAgent([100, 3]), seed=0)
        >>> [len(market.get_training_rows(seat)) for seat in range(2)]
        [100, 3]
    """

    values: tuple[Any, ...]

    def __init__(self, values: Iterable[Any]) -> None:
        # The keys of a dict and the index of a pandas Series would be ignored.
        keys = list(values.keys()) if hasattr(values, "keys") else []
        is_positional = keys == list(range(len(keys))) and not isinstance(values, str | Mapping | Set)
        if not (is_positional and isinstance(values, Iterable)):
            raise ValueError(
                f"PerAgent takes a list with one value for each seat, in seat order, got values={values!r}"
            )
        object.__setattr__(self, "values", tuple(values))

    def __repr__(self) -> str:
        return f"PerAgent({list(self.values)})"


@dataclass(frozen=True)
class PerUser:
    """A value of the rule `alpha` that is sampled independently for each user.

    A competition draws a new value in each round, even for a returning user. `evolve` draws one value for
    each row, and keeps it in all periods. The run's seed determines the values.

    Args:
        distribution: A frozen SciPy distribution, such as `scipy.stats.norm(2, 1)`, or a function
            `(rng, size)` that uses the NumPy generator `rng` to return `size` numbers. NaN is not allowed.

    Raises:
        ValueError: If `distribution` is neither a SciPy distribution nor callable.

    Example:
        >>> import compete_env as ce
        >>> alpha = ce.PerUser(lambda rng, size: rng.normal(8, 2, size))
        >>> ce.compete("digits", [ce.KNN()] * 2, rounds=100, alpha=alpha, seed=0).rounds
        100
    """

    distribution: Any

    def __post_init__(self) -> None:
        if not (hasattr(self.distribution, "rvs") or callable(self.distribution)):
            raise ValueError(
                "PerUser takes a SciPy distribution or a function (rng, size), "
                f"got distribution={self.distribution!r}"
            )

    def __repr__(self) -> str:
        distribution = self.distribution
        if not hasattr(distribution, "dist"):
            return f"PerUser({getattr(distribution, '__name__', distribution)})"
        arguments = [repr(value) for value in distribution.args]
        arguments += [f"{name}={value!r}" for name, value in distribution.kwds.items()]
        return f"PerUser({distribution.dist.name}({', '.join(arguments)}))"

    def fill_values(
        self, values: np.ndarray, start: int, create_rng: Callable[[int], np.random.Generator]
    ) -> None:
        """Fill `values` with samples, from the block that contains index `start` to the end.

        Args:
            values: The output array, with one entry for each user.
            start: The first index that needs a value.
            create_rng: Returns the random generator for a block index.

        :meta private:
        """
        for block_start in range(start - start % _BLOCK_SIZE, len(values), _BLOCK_SIZE):
            samples = self._draw_samples(create_rng(block_start // _BLOCK_SIZE), _BLOCK_SIZE)
            values[block_start : block_start + _BLOCK_SIZE] = samples[: len(values) - block_start]

    def _draw_samples(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Draw `size` values from the distribution with `rng`, and validate them."""
        try:
            if hasattr(self.distribution, "rvs"):
                samples = self.distribution.rvs(size=size, random_state=rng)
            else:
                samples = self.distribution(rng, size)
        except TypeError as error:
            raise TypeError(f"PerUser calls its function with (rng, size): {error}") from error
        samples = np.asarray(samples, np.float64)
        if samples.shape != (size,) or np.isnan(samples).any():
            raise ValueError(
                f"PerUser's distribution must return size={size} numbers without NaN, "
                f"got shape {samples.shape} with {np.isnan(samples).sum()} NaN"
            )
        return samples


@dataclass(frozen=True, init=False)
class PerGroup:
    """A value of the rule `alpha` or `bias` that differs between groups of users.

    Args:
        by: The name of one of the data set's groupings, or `"class"`.
        values: A dict from group names to values. For `alpha`, each value is a number, and every group needs
            one. For `bias`, each value is a list with a number for each seat, and an omitted group has a bias
            of 0 for all seats.

    Raises:
        ValueError: If `values` is not a mapping. The market checks the names of the groups.

    Example:
        >>> import compete_env as ce
        >>> bias = ce.PerGroup("class", {7: [50, 0]})  # Users of class 7 prefer seat 0.
        >>> result = ce.compete("digits", [ce.KNN()] * 2, rounds=200, bias=bias, seed=0)
        >>> set(result.winners[result.data.targets[result.users] == 7].tolist())
        {0}
    """

    by: str
    values: tuple[tuple[Any, Any], ...]

    def __init__(self, by: str, values: Mapping[Any, Any]) -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"PerGroup takes a mapping from each group to its value, got values={values!r}")
        pairs = [
            (group, value if isinstance(value, PerAgent | Real) else PerAgent(value))
            for group, value in values.items()
        ]
        object.__setattr__(self, "by", by)
        object.__setattr__(self, "values", tuple(pairs))

    def __repr__(self) -> str:
        values = {
            group: list(value.values) if isinstance(value, PerAgent) else value
            for group, value in self.values
        }
        return f"PerGroup({self.by!r}, {values})"

    def get_values_by_code(self, rule_name: str, grouping: Grouping) -> dict[int, Any]:
        """Return the values keyed by their groups' codes in `grouping`.

        Raises:
            ValueError: If `grouping` lacks one of the groups. The message names `rule_name`.

        :meta private:
        """
        try:
            return {grouping.get_code(group, self.by): value for group, value in self.values}
        except ValueError as error:
            raise ValueError(f"{rule_name} names an unknown group: {error}") from None


@dataclass(frozen=True, eq=False)
class PerOutput:
    """A `quality`, `price` or `cost` that a function computes from each output.

    For `price` and `cost`, it can also be a member of a `PerAgent`. It works in classification, regression
    and generation. As a `quality` it has no known maximum, so `Reputation` then requires `initial_score`.

    If the function raises an exception, the competition raises `RuntimeError`. If it returns anything but a
    finite number, the competition raises `ValueError`. Both errors name the seat, the round and the row ID,
    and the competition cannot continue.

    Args:
        function: A function `(input, target, output)` that returns one finite number. It is called once for
            each output that a seat gives, and on no other value. A callable object or a bound method is
            copied for each run, whereas a plain function is shared.

            The function receives the values as the agents do. A label is an index into `data.classes`,
            without any permutation by `permute_labels`, and a number has any scaling that `load` applied. If
            the inputs are a data frame, an input is one row as a pandas Series. Under the Brier and log
            scores, an output is the array of class probabilities.

            The function may modify its arguments. It receives a copy of a mutable input or target, and a
            shallow copy of an output that is a list, a dict, a set or an array.

    Raises:
        ValueError: If `function` is not callable.

    Example:
        >>> import compete_env as ce
        >>> quality = ce.PerOutput(lambda image, digit, prediction: -abs(digit - prediction))
        >>> result = ce.compete("digits", [ce.KNN()] * 2, rounds=50, quality=quality, seed=0)
        >>> float(result.qualities.max())
        0.0
    """

    function: Callable[[Any, Any, Any], float]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"PerOutput takes a function (input, target, output), got function={self.function!r}"
            )

    def __repr__(self) -> str:
        return f"PerOutput({format_label(self.function)})"


@dataclass(frozen=True, init=False)
class OneOf:
    """A population of agents or of policies, from which a seat draws one member at random.

    It can take the place of any agent, policy, rival or `learner`. Each seat draws its member independently,
    once for each competition or episode, and the seed determines the draw.

    Args:
        members: A list with at least one member. The members must be all agents or all policies, and none can
            be another `OneOf`.
        weights: A list with each member's relative probability. The weights must be nonnegative and not all
            0, and need not sum to 1. By default they are equal.

    Raises:
        TypeError: If `members` or `weights` is a mapping, or `members` is not an iterable of members.
        ValueError: If the members or the weights violate the conditions above.

    Example:
        >>> import compete_env as ce
        >>> rival = ce.OneOf([ce.KNN(1), ce.KNN(5)], weights=[3, 1])
        >>> len(ce.compete("digits", [rival] * 4, rounds=100, seed=0).agents)
        4
    """

    members: tuple[Any, ...]
    weights: tuple[float, ...]

    def __init__(self, members: Iterable[Any], weights: Iterable[float] | None = None) -> None:
        if isinstance(members, str | Mapping) or not isinstance(members, Iterable):
            raise TypeError(f"OneOf takes a list of agents or of policies, got members={members!r}")
        members = tuple(members)
        is_nested = any(isinstance(member, OneOf) for member in members)
        if len(set(map(is_policy, members))) != 1 or is_nested:
            raise ValueError(
                "OneOf takes at least one member, and all must be agents or all policies, "
                f"got members={list(members)!r}"
            )
        if isinstance(weights, Mapping):
            raise TypeError(f"OneOf's weights must be a list in the members' order, got weights={weights!r}")
        if weights is None:
            weights = [1] * len(members)
        weights = tuple(check_nonnegative("a weight", weight) for weight in weights)
        if len(weights) != len(members) or not any(weights):
            raise ValueError(
                f"OneOf needs a weight for each of its {len(members)} members, and not all 0, "
                f"got weights={list(weights)}"
            )
        object.__setattr__(self, "members", members)
        object.__setattr__(self, "weights", weights)

    def __repr__(self) -> str:
        members = ", ".join(str(format_label(member)) for member in self.members)
        weights = f", {list(self.weights)}" if len(set(self.weights)) > 1 else ""
        return f"OneOf([{members}]{weights})"

    def select_indices(self, uniform_samples: np.ndarray) -> np.ndarray:
        """Map `uniform_samples` in [0, 1) to member indices by inverse transform sampling.

        :meta private:
        """
        cumulative_weights = np.cumsum(self.weights)
        return (cumulative_weights / cumulative_weights[-1]).searchsorted(uniform_samples, side="right")


def draw_member(template: Any, key: int, role: int, seat: int) -> Any:
    """Return `template`, or a sampled member if it is a `OneOf`.

    Args:
        template: An agent, a policy or a `OneOf`.
        key: The episode's random key.
        role: The random stream to sample from.
        seat: The index of the seat that the member fills.
    """
    if not isinstance(template, OneOf):
        return template
    uniform_samples = draw_seat_uniforms(np.array([key]), role, seat)
    return template.members[template.select_indices(uniform_samples).item()]


def get_members(player: Any) -> tuple[Any, ...]:
    """Return the members of `player` if it is a `OneOf`, or else `(player,)`."""
    return player.members if isinstance(player, OneOf) else (player,)


def validate_seat_values(name: str, value: Any, check: Callable[[str, Any], Any]) -> Any:
    """Return `value` of the rule `name` with `check` applied to it, or to each seat's value in it."""
    if isinstance(value, PerGroup) and name == "bias":
        rows = {group: validate_seat_values(name, row, check) for group, row in value.values}
        return PerGroup(value.by, rows)
    if isinstance(value, PerAgent):
        return PerAgent(check(name, seat_value) for seat_value in value.values)
    if isinstance(value, list):
        raise ValueError(
            f"{name} is a list, which only a sweep accepts: for one value per seat, write PerAgent({value})"
        )
    return check(name, value)


def append_seat_value(name: str, value: Any, n_agents: int, entrant_value: Any) -> Any:
    """Return `value` of the rule `name`, extended from `n_agents` seats with `entrant_value`."""
    if not isinstance(value, PerGroup):
        seat_values = get_seat_values(name, 0 if value is None else value, n_agents)
        return PerAgent([*seat_values, entrant_value])
    if entrant_value != 0 and not isinstance(entrant_value, Mapping):
        raise ValueError(
            f"{name} varies by {value.by}, so an entrant's must be a dict from groups to numbers, "
            f"got {name}={entrant_value!r}"
        )
    rows = dict(value.values)
    entrant_values = entrant_value or {}
    extended_rows = {
        group: append_seat_value(name, rows.get(group), n_agents, entrant_values.get(group, 0))
        for group in rows | entrant_values
    }
    return PerGroup(value.by, extended_rows)


def get_seat_values(name: str, value: Any, n_agents: int) -> list[Any]:
    """Expand `value` of the rule `name` to a list with an entry for each of `n_agents` seats."""
    if not isinstance(value, PerAgent):
        return [value] * n_agents
    if len(value.values) != n_agents:
        raise ValueError(
            f"{name} is a PerAgent of {len(value.values)} values, but there are {n_agents} agents"
        )
    return list(value.values)
