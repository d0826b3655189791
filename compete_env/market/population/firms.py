"""The set of firms: fitting them on weighted rows, and scoring their predictions."""

from typing import Any

import numpy as np

from compete_env.agents.calls import call_predict_proba, call_predict_validated, generate_in_batches
from compete_env.agents.factory import Trained
from compete_env.agents.labels import describe_agents, format_seat_labels
from compete_env.agents.protocols import AgentError, format_seat_name
from compete_env.agents.provenance import set_training_record
from compete_env.data import Dataset
from compete_env.data.arrays import make_read_only
from compete_env.data.inputs import Inputs
from compete_env.data.objects import copy_objects
from compete_env.market.population.trained import SeatedFirm, create_firm
from compete_env.market.prediction.scoring import Scorer, score_probabilities
from compete_env.market.rules import PredictionRules
from compete_env.market.streams import AGENT_MEMBERS, AGENTS, SEEDS, create_generator
from compete_env.market.values import draw_member, get_seat_values

_RENAMED_ERRORS = AgentError, TypeError, ValueError


class _PredictionCache:
    """The rows `rows` of `data`, with each firm's latest outputs for them.

    Attributes:
        rows: The row indices.
        y: The rows' targets.
        outputs: Predictions, or proper scores under a probabilistic quality, with shape (rows, firms).
        valid_seats: The seats whose columns of `outputs` are up to date.
    """

    def __init__(self, data: Dataset, rows: slice, n_firms: int) -> None:
        self.rows = np.arange(len(data.targets))[rows]
        y = data.targets[rows]
        self.y = make_read_only(y.astype(np.float64) if y.dtype.kind == "f" else y)
        self.outputs = np.empty((len(y), n_firms), object if data.task == "generation" else float)
        self.valid_seats: set[int] = set()
        self._features: dict[Inputs, np.ndarray] = {}  # Firms behind one transform share their inputs.

    def get_inputs(self, data: Dataset, indices: np.ndarray | None = None) -> Any:
        """Return the inputs in `data` of all rows, or at the increasing `indices`. Tables are float64."""
        is_subset = indices is not None and len(indices) < len(self.y)
        if data.has_raw_inputs:
            return data.get_inputs(self.rows[indices] if is_subset else self.rows)
        if (features := self._features.get(data._inputs)) is None:
            features = self._features[data._inputs] = make_read_only(data.get_inputs(self.rows).astype(float))
        return features[indices] if is_subset else features


class FirmSet:
    """All firms of one run. Error messages refer to each firm by its name.

    Args:
        data: The data set.
        rules: The rules that define `quality` and `seed_size`.
        templates: The firms' templates by name.
        key: The run's random key.
        periods: The total number of periods.

    Attributes:
        labels: Maps each firm's name to a short description of its model.
    """

    def __init__(
        self, data: Dataset, rules: PredictionRules, templates: dict[str, Any], key: int, periods: int
    ) -> None:
        n_firms = len(templates)
        self._names = list(templates)
        self._rules = rules
        self._key = key
        self._seed_sizes = get_seat_values("seed_size", rules.seed_size, n_firms)
        self._n_classes = data.n_classes
        members = [
            draw_member(template, key, AGENT_MEMBERS, seat)
            for seat, template in enumerate(templates.values())
        ]
        self._seats: list[SeatedFirm] = []
        for seat, (member, seed_size) in enumerate(zip(members, self._seed_sizes)):
            task = data.create_task(periods, n_firms, seed_size)
            rng = create_generator(key, AGENTS, seat)
            self._seats.append(self._call_with_firm_name(seat, create_firm, member, seat, task, rng, data))
        self._firms = [seated.firm for seated in self._seats]
        self._exported_models: list[Any] = []
        self._is_generation = data.task == "generation"
        self._is_trained = [isinstance(member, Trained) for member in members]
        self.labels = format_seat_labels(templates, describe_agents(members, self.models))
        self._train = _PredictionCache(data, slice(data.n_train), n_firms)
        self._test = _PredictionCache(data, slice(data.n_train, None), n_firms)
        self._scorer = Scorer(data, rules)

    @property
    def models(self) -> list[Any]:
        """Each firm's copy of its template."""
        return self._exported_models or [seated.export_model() for seated in self._seats]

    def record_training(self) -> None:
        """Record on each model the encoding and the rows of its training."""
        self._exported_models = self.models
        for model, seated in zip(self._exported_models, self._seats):
            set_training_record(model, seated.record)

    def fit_initial_models(self, weights: np.ndarray | None, mass: np.ndarray) -> None:
        """Fit the firms before period 1.

        Args:
            weights: The sample weights, with shape (rows, firms), or None to fit on seed sets.
            mass: Each row's mass, which is its weight in a seed set.

        Raises:
            ValueError: If an unfitted estimator has no weight, or a seed set needs more rows than exist.
        """
        for seat, firm in enumerate(self._firms):
            if weights is not None and not self._is_trained[seat]:
                if firm.is_estimator and not (firm.is_prefitted or weights[:, seat].any()):
                    raise ValueError(
                        f"start gives {self._names[seat]} no users, but its initial fit needs at least one "
                        "row with positive usage and mass"
                    )
                self.refit_firm(seat, weights[:, seat], period=0)
            elif not firm.is_prefitted:
                self.refit_firm(seat, self._draw_seed_weights(seat, mass), period=0)

    def refit_firm(self, seat: int, weights: np.ndarray, period: int) -> None:
        """Refit the firm in `seat` on the rows with positive `weights`, if any. Errors name `period`."""
        row_indices = (weights > 0).nonzero()[0]
        firm = self._firms[seat]
        y = self._train.y.take(row_indices)
        if not firm.is_refit_needed(y):
            return
        X = self._train.get_inputs(self._seats[seat].data, row_indices)
        targets = copy_objects(y) if self._is_generation else y
        self._call_with_firm_name(
            seat, firm.fit, X, targets, weights.take(row_indices), _format_period(period)
        )
        self._train.valid_seats.discard(seat)
        self._test.valid_seats.discard(seat)

    def compute_train_qualities(self, period: int) -> np.ndarray:
        """Return the qualities on the training rows, with shape (rows, firms). Errors name `period`."""
        return self._compute_qualities(self._train, _format_period(period))

    def compute_held_out_qualities(self, period: int) -> np.ndarray:
        """Return the qualities on the held-out rows, with shape (rows, firms). Errors name `period`."""
        return self._compute_qualities(self._test, f"on held-out users {_format_period(period)}")

    def _compute_qualities(self, cache: _PredictionCache, context: str) -> np.ndarray:
        """Recompute the stale columns of `cache`, and return its qualities. Errors include `context`."""
        is_proper_score = self._rules.scores_probabilities
        call_method = call_predict_proba if is_proper_score else call_predict_validated
        for seat, firm in enumerate(self._firms):
            if seat in cache.valid_seats:
                continue
            data = self._seats[seat].data
            if self._is_generation:
                outputs = self._call_with_firm_name(
                    seat, generate_in_batches, seat, firm, data, cache.rows, context
                )
            else:
                arguments = seat, firm, cache.get_inputs(data), self._n_classes, context
                outputs = self._call_with_firm_name(seat, call_method, *arguments)
            if is_proper_score:
                score_probabilities(self._rules.quality == "log", cache.y, outputs, cache.outputs[:, seat])
            else:
                cache.outputs[:, seat] = outputs
            if firm.is_estimator:
                cache.valid_seats.add(seat)
        if is_proper_score:
            return cache.outputs.copy()
        return self._scorer.score_predictions(cache.rows, cache.outputs, range(len(self._firms)), context)

    def _draw_seed_weights(self, seat: int, mass: np.ndarray) -> np.ndarray:
        """Return weights that equal `mass` on a random seed set for `seat`, and 0 elsewhere."""
        candidate_rows = np.flatnonzero(mass)
        seed_size = self._seed_sizes[seat]
        if seed_size > len(candidate_rows):
            raise ValueError(
                f"seed_size is {seed_size:,}, but there are only {len(candidate_rows):,} training rows "
                "with positive mass"
            )
        seed_rows = create_generator(self._key, SEEDS, seat).choice(candidate_rows, seed_size, replace=False)
        weights = np.zeros(len(mass))
        weights[seed_rows] = mass[seed_rows]
        return weights

    def _call_with_firm_name(self, seat: int, function: Any, *arguments: Any) -> Any:
        """Call `function(*arguments)`, replacing the default name of `seat` in errors by the firm's name."""
        try:
            return function(*arguments)
        except _RENAMED_ERRORS as error:
            default_name = format_seat_name(seat)
            if self._names[seat] == default_name or not str(error).startswith(default_name):
                raise
            error_type = next(base for base in _RENAMED_ERRORS if isinstance(error, base))
            raise error_type(str(error).replace(default_name, self._names[seat], 1)) from error.__cause__


def _format_period(period: int) -> str:
    """Return the phrase that locates an error in `period`. Period 0 is the initial fit."""
    return f"in period {period}" if period else "before period 1 (see seed_size and start)"
