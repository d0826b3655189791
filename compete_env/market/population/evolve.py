"""`evolve`: the main loop of the population dynamics."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from compete_env._core.checks import check_float, check_int, check_memory, check_option
from compete_env.agents.factory import validate_templates
from compete_env.data import Dataset, Phases, resolve_data
from compete_env.market.population.firms import FirmSet
from compete_env.market.population.result import Evolution, PeriodRecorder
from compete_env.market.population.users import Users
from compete_env.market.prediction.scoring import check_quality
from compete_env.market.rules import MAX_ROUNDS, PredictionRules
from compete_env.market.streams import BATCHES, create_generator, derive_episode_keys, resolve_seed


def evolve(
    data: Dataset | str,
    firms: Iterable[Any] | Mapping[str, Any],
    *,
    periods: int,
    quality: Any = None,
    by: str | None = None,
    mass: Any = None,
    alpha: Any = math.inf,
    bias: Any = None,
    epsilon: float = 0.0,
    outside_option: float | None = None,
    choice: Callable[[np.ndarray, np.ndarray], Any] | None = None,
    start: Any = None,
    batch: int | None = None,
    memory: float = 0.0,
    train_on: str = "won",
    turn: int | None = None,
    seed_size: Any = 3,
    seed: int | None = None,
    record_every: int = 1,
    progress: Callable[[int, int], object] | None = None,
) -> Evolution:
    """Simulate a market in which the whole population chooses among the firms, which then refit.

    The population is the training rows of `data`. Users decide in units, which are single rows or the groups
    of `by`. Each period has these steps:

    1. Every firm predicts every row, and `quality` scores the predictions.
    2. A unit's quality at a firm is the mean quality of its rows, weighted by `mass`.
    3. The softmax or `choice` converts these qualities to the usage, an array of shape (units, firms).
    4. A firm wins each row's mass times its usage, and the period's measures are recorded.
    5. A firm's sample weights become the mass that it won, plus `memory` times its previous weights.
    6. The firms refit on their rows of positive weight. A firm that has no such rows, or only rows of one
       class, keeps its model.

    The softmax is that of `PredictionRules`, except that qualities within 1e-9 of the best one tie with it.

    With `train_on="contested"`, the weight of a row in step 6 is instead its mass times the demand that the
    firm can gain on it while its rivals stay fixed. For accuracy, that demand is the firm's usage if it is
    right minus its usage if it is wrong. For any other quality, it is the derivative
    `alpha * usage * (1 - usage)`, without the users who select at random under `epsilon`.

    Args:
        data: A `Dataset`, or the name of one. `Phases` and `Preferences` are not supported.
        firms: One model for each firm, as a list or a dict by name. A model has the methods
            `fit(X, y, sample_weight)` and `predict(X)`, like a scikit-learn estimator, and each firm gets its
            own copy. `Trained(model)` skips the initial fit, and then refits like any other firm.
        periods: The number of periods, at least 1.
        quality: The metric, as in `PredictionRules`. The default is accuracy for classification and the
            negative squared error for regression. In classification a prediction is a label, so to score a
            predicted number, such as a probability, give the data `task="regression"`.
        by: The name of one of the data set's groupings, or `"class"`. Each group that has training rows then
            decides as one unit, in the order of `data.grouping(by).names`. By default each row is a unit.
        mass: A nonnegative weight for each training row. The default is 1 for every row. A pandas Series is
            aligned with `Dataset.row_ids` by its index, and also weights the held-out rows if it has all of
            their labels. Any other sequence is matched to the training rows by position.
        alpha: The inverse temperature of the softmax: a number, a `PerUser` or a `PerGroup`. With the
            default, infinity, each unit divides itself among its best firms. It must be constant within each
            unit.
        bias: An offset to each firm's logit, as a `PerAgent` or a `PerGroup`. It must be constant within each
            unit. By default there is none.
        epsilon: The fraction of each unit that selects a firm uniformly at random.
        outside_option: The score of using no firm, which is also the quality of an unserved user. By default
            the softmax serves every user.
        choice: A function `(qualities, previous_usage)` that replaces the softmax and returns the new usage.
            All three arrays have shape (units, firms). The usage must be finite and nonnegative, but its rows
            need not sum to 1, so the population can shrink or grow. If a row sums to less than 1, the
            remainder is unserved. It cannot be combined with `alpha`, `bias` or `epsilon`.
        start: The usage before period 1, with shape (units, firms). A data frame is aligned by its names of
            groups and firms. If it is given, mass times `start` is each firm's initial sample weights, on
            which the firm is first fitted. By default the usage is uniform, and the firms are first fitted on
            seed sets.
        batch: The number of rows that are drawn uniformly with replacement in each period. A row's mass is
            then multiplied by the number of times that it was drawn. By default every row counts once.
        memory: The fraction of its previous sample weights that a firm keeps in each period, from 0 to 1.
        train_on: `"won"` refits each firm on the users that it won. `"contested"` makes the refit a best
            response that maximizes market share. It requires the softmax, a nonnegative `alpha`, no `by` and
            no `memory`. Unless the quality is accuracy, it also requires a finite `alpha`.
        turn: The number of consecutive periods in which one firm refits alone, starting with the first firm.
            With 0, all firms refit in every period. The default is 1 for `"contested"` and 0 for `"won"`.
        seed_size: The number of rows in each firm's initial fit if `start` is not given, as an integer or a
            `PerAgent`. Each firm's rows are drawn independently. With 0, the model must already be fitted.
        seed: The seed of all randomness. By default a new seed is generated and stored in `Evolution.seed`.
        record_every: The number of periods between two records of `Evolution.history`.
        progress: A function `progress(completed_periods, total_periods)` that is called after each period.

    Returns:
        An `Evolution` with the refitted firms and the measures of every period.

    Raises:
        TypeError: If `data` is not a single `Dataset`, or a firm lacks a required method or `sample_weight`.
        ValueError: If an argument is invalid or conflicts with another.
        AgentError: If a firm raises an exception. The message names the firm and the period, counted from 1.

    Example:
        >>> import compete_env as ce
        >>> from sklearn.naive_bayes import GaussianNB
        >>> result = ce.evolve("digits", [GaussianNB()] * 2, periods=3, seed_size=50, seed=0)
        >>> result.shares.shape
        (3, 2)
    """
    data = _validate_data(data)
    templates = validate_templates(firms)
    seed = resolve_seed(seed)
    periods = check_int("periods", periods, 1, MAX_ROUNDS)
    n_firms = len(templates)
    softmax_rules = {"alpha": alpha, "bias": bias, "epsilon": epsilon, "outside_option": outside_option}
    rules = PredictionRules(quality=quality, seed_size=seed_size, **softmax_rules)
    check_quality(data, rules)
    memory = check_float("memory", memory, 0, 1)
    if batch is not None:
        batch = check_int("batch", batch, 1)
    is_contested = check_option("train_on", train_on, ("won", "contested")) == "contested"
    turn = int(is_contested) if turn is None else check_int("turn", turn)
    n_rows = len(data.targets)
    floats_per_input = data.row_nbytes // 8 if data.has_raw_inputs else 2 * data.n_features
    float_count = n_rows * (floats_per_input + 8 * n_firms + 3 * data.n_classes) + periods * (4 * n_firms + 6)
    check_memory(f"{n_rows:,} rows, {n_firms:,} firms and {periods:,} periods", 8 * float_count)

    key = derive_episode_keys(seed).item()
    users = Users(data, rules, list(templates), key, by=by, mass=mass, choice=choice, start=start)
    if is_contested:
        users.check_contested_settings(memory)
    recorder = PeriodRecorder(periods, check_int("record_every", record_every, 1), users, n_firms)
    firm_set = FirmSet(data, rules, templates, key, periods)
    if start is None:
        weights = np.zeros((data.n_train, n_firms))
        firm_set.fit_initial_models(None, users.mass)
    else:
        weights = users.compute_won_mass()
        firm_set.fit_initial_models(weights, users.mass)
    recorder.record_initial_fit(firm_set)

    rng = create_generator(key, BATCHES)
    for period in range(1, periods + 1):
        qualities = firm_set.compute_train_qualities(period)
        usage = users.update_usage(qualities, period)
        period_mass = users.mass
        if batch is not None:
            period_mass = users.mass * _draw_row_counts(rng, batch, data.n_train)
        outcome = users.create_outcome(usage, period_mass, qualities)
        weights = memory * weights + outcome.won_mass if memory else outcome.won_mass
        refitting_seats = [(period - 1) // turn % n_firms] if turn else range(n_firms)
        for seat in refitting_seats:
            if is_contested:
                sample_weights = period_mass * users.compute_contested_demand(qualities, seat)
            else:
                sample_weights = weights[:, seat]
            firm_set.refit_firm(seat, sample_weights, period)
        recorder.record_period(period, outcome)
        if progress:
            progress(period, periods)

    firm_set.record_training()
    settings = softmax_rules | {
        "by": by,
        "batch": batch,
        "memory": memory,
        "train_on": train_on,
        "turn": turn,
        "quality": quality,
        "choice": choice,
    }
    return Evolution.from_recorder(recorder, qualities, seed, settings)


def _validate_data(data: Any) -> Dataset:
    """Resolve `data` to a `Dataset`, and raise TypeError for `Phases` or `Preferences`."""
    data = resolve_data(data)
    if not isinstance(data, Dataset) or isinstance(data, Phases):
        raise TypeError(
            "evolve takes one Dataset, whose rows all take part in each period, "
            f"got data of type {type(data).__name__}"
        )
    return data


def _draw_row_counts(rng: np.random.Generator, sample_count: int, n_rows: int) -> np.ndarray:
    """Return how often each of `n_rows` rows occurs in `sample_count` uniform draws with replacement."""
    return rng.multinomial(sample_count, np.full(n_rows, 1 / n_rows))
