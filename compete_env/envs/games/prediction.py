"""The prediction game: observations contain the samples that a seat won, and actions are predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from compete_env._core.checks import check_bool
from compete_env._core.jit import cache_dispatch, copy_into, fill_zeros, kernel
from compete_env.agents import KNN
from compete_env.agents.batch import FeedbackBatch, is_recipient
from compete_env.agents.calls import call_learn, call_predict, call_predict_proba
from compete_env.agents.factory import Trained
from compete_env.agents.protocols import format_seat_name
from compete_env.data import Dataset, resolve_data
from compete_env.envs.games.layout import Field, Layout, concatenate_fields
from compete_env.envs.runner import GameRunner
from compete_env.market.prediction.custom_feedback import MAX_TARGET
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.state import State
from compete_env.market.rules import PredictionRules


class PredictionGame(GameRunner):
    """The game of `parallel_env`, which documents its arguments, observations, actions and rewards."""

    id = "compete_env/Prediction-v0"
    offer_title = "Recent quality"
    accepts_feedback_function = True
    market: PredictionMarket

    def __init__(
        self,
        data: Dataset | str = "digits",
        *,
        n_agents: int = 4,
        max_cycles: int | None = None,
        split: str = "train",
        show_seeds: bool = False,
        **rules: Any,
    ) -> None:
        data = resolve_dataset(data)
        super().__init__(
            PredictionMarket(data, PredictionRules.from_dict(rules), n_agents, split), max_cycles
        )
        input_field, target_field = create_user_fields(data)
        sample_field = target_field
        if callable(self.market.rules.feedback) and not data.n_classes:  # It may return any finite target.
            sample_field = Field(1, -MAX_TARGET, MAX_TARGET)
        self.layout = Layout(
            x=input_field, won=Field(), has_data=Field(), data_x=input_field, data_y=sample_field
        )
        self.state_layout = Layout(x=input_field, y=target_field, market_share=Field(n_agents))
        self._seed_step_count = max(self.market.seed_sizes) if check_bool("show_seeds", show_seeds) else 0
        self._seed_step = 0
        self.has_action_masks = self._seed_step_count > 0 and self.n_actions > 0

    @property
    def is_seed_step(self) -> bool:
        """Whether the observations contain a seed sample and no user, so that the next step runs no round."""
        return self._seed_step < self._seed_step_count

    def observe(self, out: np.ndarray) -> None:
        if self.is_seed_step:
            self._write_seed_observations(out)
            return
        market = self.market
        _write_observations(market.state, market.data.features, self.observed_seats, out)
        if market.custom_feedback:
            for feedback in market.round_feedback:
                _write_samples(
                    feedback, market.data.n_classes, market.data.features, self.observed_seats, out
                )

    def get_state(self) -> np.ndarray:
        """Return the next user's features and target, and the market shares."""
        return concatenate_fields(*encode_next_users(self.market), self.market.compute_shares())

    def get_last_offers(self) -> np.ndarray:
        return self.market.state.seats["quality"][0]

    def get_acting_seats(self) -> Sequence[int]:
        """Return every seat index, or no index during a seed step."""
        return () if self.is_seed_step else super().get_acting_seats()

    def get_action_masks(self) -> np.ndarray:
        masks = super().get_action_masks()
        masks[..., 1:] = not self.is_seed_step
        return masks

    def create_action_space(self) -> Space:
        """Create the space of labels, of class weights, or of the targets' range, which is not enforced."""
        if self.action_width > 1:
            return Box(0, 1, (self.action_width,), np.float32)
        if self.n_actions:
            return super().create_action_space()
        low = self.market.data.y.min()
        high = self.market.data.y.max()
        margin = abs(low) + 1 if low == high else 0
        return Box(low - margin, high + margin, (1,), np.float32)

    def get_reset_info(self, seat: int, market_index: int | slice = 0) -> dict[str, np.ndarray]:
        """Return the seed set of `seat` in the markets at `market_index`, as `seed_X` and `seed_y`."""
        X, y = self.market.get_seed_set(seat, market_index)
        return {"seed_X": X, "seed_y": y}

    def create_default_rival(self) -> KNN:
        return KNN()

    def create_agent_player(self, seat: int, template: Any, reset_info: dict[str, np.ndarray]) -> Any:
        return PredictorPlayer(self, seat, template, reset_info)

    def _start_episode(self, keys: np.ndarray) -> None:
        super()._start_episode(keys)
        self._seed_step = 0

    def _apply_actions(self, actions: np.ndarray) -> None:
        if self.is_seed_step:
            self.market.check_actions(actions, self.n_actions)
            self._seed_step += 1
        else:
            self.market.step_round(actions)
            if self.market.custom_feedback and len(self.market.round_feedback) > 1:
                self._check_sample_counts()

    def _check_sample_counts(self) -> None:
        """Raise ValueError if the last round delivered several samples to one seat."""
        market = self.market
        counts = np.zeros(market.state.seats.shape, np.int64)
        for feedback in market.round_feedback:
            market_indices, positions = np.nonzero(
                np.arange(market.n_agents) < feedback.recipient_counts[:, None]
            )
            counts[market_indices, feedback.recipients[market_indices, positions]] += 1
        if counts.max() > 1:
            seat_name = format_seat_name(int(counts.max(0).argmax()))
            raise ValueError(
                f"feedback delivered {counts.max()} samples to {seat_name} "
                f"at the end of round {market.t - 1}, but an observation holds one: address one to each seat "
                "for each round of delivery, or use compete, which takes any number"
            )

    def _write_seed_observations(self, out: np.ndarray) -> None:
        """Write each observed seat's next seed sample to `out`, or zeros if it has none left."""
        market = self.market
        out[:] = 0
        for out_index, seat in enumerate(self.observed_seats.tolist()):
            if self._seed_step < market.seed_sizes[seat]:
                fields = self.layout.split(out[:, out_index])
                seed_index = market.seed_starts[seat] + self._seed_step
                fields["has_data"][:] = 1
                fields["data_x"][:] = market.data.features[market.seed_rows[:, seed_index]]
                fields["data_y"][:] = _encode_targets(market.data, market.seed_targets[:, seed_index])


class PredictorPlayer:
    """Runs a predictor on only its seat's observations and seed set.

    Args:
        game: A prediction game with one market, just after `reset`.
        seat: The seat index.
        template: The predictor's template.
        reset_info: The seat's info from `reset`, which holds its seed set.
    """

    def __init__(self, game: GameRunner, seat: int, template: Any, reset_info: dict[str, np.ndarray]) -> None:
        self._game = game
        self._market = game.market
        self._seat = seat
        self._is_classification = game.n_actions != 0
        slices = game.layout.slices
        # The new axis makes each input a batch of one row.
        self._x_index = (np.newaxis, slices["x"])
        self._data_x_index = (np.newaxis, slices["data_x"])
        self._data_y_slice = slices["data_y"]
        self._has_data_index = slices["has_data"].start
        self.agent = game.market.create_agent(template, seat)
        if len(reset_info["seed_y"]) and not isinstance(template, Trained):
            call_learn(seat, self.agent, reset_info["seed_X"], reset_info["seed_y"], None)

    def act(self, observation: np.ndarray) -> Any:
        """Return the prediction for the user in `observation`, or None during a seed step."""
        market = self._market
        if not (market.t or self._game.get_acting_seats()):
            return None
        X = observation[self._x_index].copy()
        if market.action_width > 1:
            return call_predict_proba(self._seat, self.agent, X, market.action_width, market.t)[0]
        return call_predict(self._seat, self.agent, X, market.t).item()

    def learn(self, observation: np.ndarray) -> None:
        """Train the predictor on the sample in `observation`, if there is one."""
        # At round 0 it is a seed sample, which the predictor has already learned.
        if observation.item(self._has_data_index) and self._market.t:
            X = observation[self._data_x_index].copy()
            encoded_target = observation[self._data_y_slice]
            y = np.array([encoded_target.argmax()]) if self._is_classification else encoded_target.copy()
            call_learn(self._seat, self.agent, X, y, self._market.t - 1)


def resolve_dataset(data: Any) -> Dataset:
    """Return `data` as a `Dataset`, loading it if it is a name. Raise a TypeError for `Preferences`."""
    data = resolve_data(data)
    if not isinstance(data, Dataset):
        raise TypeError(
            f"data must be a Dataset, got {type(data).__name__}: recommendation_env takes Preferences"
        )
    if data.has_raw_inputs:
        raise ValueError(
            f"an environment's observations need a dense numeric table, but {data.name} has "
            f"{data._inputs.describe()}: pass data.transform_inputs(transform), where transform maps a batch "
            "of inputs to a dense feature matrix"
        )
    if data.task == "generation":
        raise ValueError(
            "an environment needs labels or numbers as targets, got task='generation': use compete"
        )
    return data


def create_user_fields(data: Dataset) -> tuple[Field, Field]:
    """Create the fields for the features of a user of `data`, and for its one-hot or numeric target."""
    target_field = Field(data.n_classes) if data.n_classes else Field.from_values(1, data.targets)
    return Field.from_values(data.n_features, data.features), target_field


def encode_next_users(market: PredictionMarket) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and encoded targets of the next users of `market`, with a row for each market."""
    features = market.data.features.take(market.state.query.row_indices, 0)
    return features, _encode_targets(market.data, market.get_next_targets())


def _encode_targets(data: Dataset, targets: np.ndarray) -> np.ndarray:
    """Return `targets` as one-hot rows if `data` has classes, and otherwise as a column."""
    return targets[:, None] == np.arange(data.n_classes) if data.n_classes else targets[:, None]


@kernel(inline=True)
def _write_sample(
    feedback: FeedbackBatch, market: int, n_classes: int, features: np.ndarray, observation: np.ndarray
) -> None:
    """Write the sample of one market to the fields `has_data`, `data_x` and `data_y` of `observation`."""
    has_data_index = features.shape[1] + 1
    data_y_start = 2 * has_data_index
    observation[has_data_index] = 1
    copy_into(features[feedback.row_indices[market]], observation[has_data_index + 1 :])
    if n_classes:
        observation[data_y_start + int(feedback.targets[market])] = 1
    else:
        observation[data_y_start] = feedback.targets[market]


@cache_dispatch
@kernel(nogil=True)
def _write_observations(
    state: State, features: np.ndarray, observed_seats: np.ndarray, out: np.ndarray
) -> None:
    """Write the observations of `observed_seats` to `out`."""
    won_index = features.shape[1]
    for market, user in enumerate(state.query.row_indices):
        for out_index, seat in enumerate(observed_seats):
            observation = out[market, out_index]
            copy_into(features[user], observation)
            fill_zeros(observation[won_index:])
            observation[won_index] = state.seats[market, seat].won
            if is_recipient(state.feedback, market, seat):
                _write_sample(state.feedback, market, state.n_classes, features, observation)


@cache_dispatch
@kernel(nogil=True)
def _write_samples(
    feedback: FeedbackBatch, n_classes: int, features: np.ndarray, observed_seats: np.ndarray, out: np.ndarray
) -> None:
    """Write the samples of `feedback` to the observations of those of `observed_seats` that receive them."""
    for market in range(len(out)):
        for out_index, seat in enumerate(observed_seats):
            if is_recipient(feedback, market, seat):
                _write_sample(feedback, market, n_classes, features, out[market, out_index])
