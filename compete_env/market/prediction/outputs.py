"""The rules that read the seats' outputs in Python: a custom `quality`, a `PerOutput`, and the record."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from compete_env.agents.batch import NO_INDEX
from compete_env.agents.calls import RowContext
from compete_env.data.arrays import list_rows
from compete_env.data.objects import copy_object, create_object_array
from compete_env.market.prediction.scoring import call_per_output, call_quality, unpermute_labels
from compete_env.market.rules import PredictionRules, clone_rule
from compete_env.market.values import PerOutput, get_seat_values

if TYPE_CHECKING:
    import pandas as pd

    from compete_env.market.prediction.market import PredictionMarket


class OutputRecord(NamedTuple):
    """One row of `Result.predictions`, with the indices of its row and seat."""

    round: int
    row_index: int
    seat: int
    prediction: Any
    quality: float
    price: float
    won: bool


def build_output_table(records: list[OutputRecord], data: Any, seat_names: list[str]) -> pd.DataFrame:
    """Return `records` as the table `Result.predictions`."""
    import pandas as pd

    rounds, rows, seats, outputs, qualities, prices, wins = list(zip(*records)) or [()] * 7
    predictions = pd.Series(create_object_array(list(outputs)), dtype=object)
    columns = {
        "round": np.array(rounds, np.int64),
        "row_id": data.row_ids[np.array(rows, np.int64)],
        "seat": [seat_names[seat] for seat in seats],
        "prediction": predictions if data.task == "generation" else predictions.infer_objects(),
        "quality": np.array(qualities, float),
        "price": np.array(prices, float),
        "won": np.array(wins, bool),
    }
    return pd.DataFrame(columns)


class OutputRules:
    """Evaluates each real output, with each market's own copy of the user's functions.

    Args:
        market: The markets, with their current rules and seats.
        previous: The object from before a change of rules or seats. Its copies and records carry over.

    Attributes:
        records: By market, the recorded outputs.
    """

    def __init__(self, market: PredictionMarket, previous: OutputRules | None = None) -> None:
        rules = market.rules
        self.records: list[list[OutputRecord]] = previous.records if previous else [[] for _ in market.keys]
        # By market. `quality` cannot change during a run.
        self._quality_functions: list[Any] = previous._quality_functions if previous else []
        if callable(rules.quality) and not previous:
            self._quality_functions = [clone_rule(rules.quality) for _ in market.keys]
        self._copies: dict[PerOutput, list[PerOutput]] = {}  # by market
        self._seat_rules: list[list[tuple[str, list[PerOutput]]]] = [[] for _ in range(market.n_agents)]
        for name in ("quality", "price", "cost"):
            for seat, value in enumerate(get_seat_values(name, getattr(rules, name), market.n_agents)):
                if isinstance(value, PerOutput):
                    if value not in self._copies:
                        old_copies = previous._copies.get(value) if previous else None
                        self._copies[value] = old_copies or [clone_rule(value) for _ in market.keys]
                    self._seat_rules[seat].append((name, self._copies[value]))
        self._present_seats = np.flatnonzero(market.membership.is_present).tolist()
        self._round_outputs: list[dict[int, Any]] = []

    @staticmethod
    def is_required(rules: PredictionRules) -> bool:
        """Return whether any of `rules` reads the outputs in Python."""
        has_function = rules.has_custom_quality or rules.is_per_output("price") or rules.is_per_output("cost")
        return has_function or rules.record_predictions or not rules.evaluate_losers

    def evaluate_round(self, market: PredictionMarket, actions: np.ndarray) -> None:
        """Set the custom qualities, prices and costs of the next round from the seats' `actions`."""
        market.check_actions(actions, market.n_actions)
        data, state = market.data, market.state
        rows = state.query.row_indices
        targets = list_rows(data.get_targets(rows))
        inputs = list_rows(data.get_inputs(rows)) if self._copies else []
        self._round_outputs = []
        for market_index, target in enumerate(targets):
            seats = self._get_asked_seats(state.query.seat_indices, market_index)
            seat_actions = actions[market_index].take(seats, 0)
            outputs = decode_outputs(data, market.get_label_names(market_index), seat_actions)
            context = RowContext(market.t, data, rows[market_index, None])
            if self._quality_functions and seats:
                function = self._quality_functions[market_index]
                state.seats["quality"][market_index, seats] = call_quality(function, target, outputs, context)
            seat_outputs = dict(zip(seats, outputs if outputs.ndim > 1 else outputs.tolist()))
            self._round_outputs.append(seat_outputs)
            for seat, output in seat_outputs.items():
                for name, copies in self._seat_rules[seat]:
                    arguments = inputs[market_index], target, output
                    value = call_per_output(name, copies[market_index], arguments, seat, context)
                    state.seats[name][market_index, seat] = value

    def record_round(self, market: PredictionMarket, t: int) -> None:
        """Append the outputs of round `t`, which has just been played, to `records`."""
        for market_index, seat_outputs in enumerate(self._round_outputs):
            entry, seats = market.state.log[market_index, t], market.state.seats[market_index]
            row_index, winner = int(entry["user"]), int(entry["winner"])
            qualities, prices = seats["quality"].tolist(), seats["price"].tolist()
            self.records[market_index] += [
                OutputRecord(
                    t, row_index, seat, copy_object(output), qualities[seat], prices[seat], seat == winner
                )
                for seat, output in seat_outputs.items()
            ]

    def _get_asked_seats(self, selected_seats: np.ndarray, market_index: int) -> list[int]:
        """Return the seats that have given an output. `selected_seats` is as in `Query.seat_indices`."""
        if not len(selected_seats):
            return self._present_seats
        seat = selected_seats.item(market_index)
        return [] if seat == NO_INDEX else [seat]


def decode_outputs(data: Any, label_names: np.ndarray | None, actions: np.ndarray) -> np.ndarray:
    """Return `actions`, of shape (seats, width), as class indices, probabilities, numbers or objects."""
    if actions.shape[1] > 1:
        return actions if label_names is None else actions[:, label_names]
    outputs = actions[:, 0]
    if label_names is not None:
        outputs = unpermute_labels(label_names, outputs)
    return outputs.astype(np.int64) if data.n_classes else outputs
