"""The update of proximal policy optimization (PPO). This module requires torch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from compete_env.training.config import GameProfile, Schedule
from compete_env.training.distributions import LOG_STD_RANGE, Categorical, Normal
from compete_env.training.gru import apply_gru
from compete_env.training.network import N_CRITIC_OUTPUTS, Parameters
from compete_env.training.rollouts import Rollout

_CLIP_RANGE = 0.2
_VALUE_WEIGHT = 0.25
_MAX_GRADIENT_NORM = 1.0
_HORIZON_SCALE = 0.1
_MASKED_LOGIT = -1e9  # With minus infinity, the entropy would be NaN.


class ActorCritic(nn.Module):
    """The differentiable form of `network.Network`, with a copy of `parameters` on `device`."""

    observation_mean: Tensor
    observation_std: Tensor

    def __init__(self, parameters: Parameters, device: torch.device) -> None:
        super().__init__()
        # Layers on the meta device draw nothing from torch's global generator.
        with torch.device("meta"):
            self.encoder, self.hidden, self.output = (
                nn.Linear(*reversed(parameters[f"{name}.weight"].shape))
                for name in ("encoder", "hidden", "output")
            )
            is_recurrent = "gru.weight_ih_l0" in parameters
            hidden_size = self.hidden.out_features
            self.gru = nn.GRU(hidden_size, hidden_size, batch_first=True) if is_recurrent else None
            for name in ("observation_mean", "observation_std"):
                self.register_buffer(name, torch.empty(parameters[name].shape))
        tensors = {name: torch.tensor(values, device=device) for name, values in parameters.items()}
        self.load_state_dict(tensors, assign=True)

    def forward(self, observations: Tensor, hidden_states: Tensor) -> Tensor:
        """Map `observations` by row and step, and the initial `hidden_states`, to (outputs, rows * steps).

        With the outputs on the first axis, reductions over a few logits are vectorized.
        """
        inputs = (observations - self.observation_mean) / self.observation_std
        features = self.encoder(inputs.flatten(0, 1)).relu_()
        if self.gru:
            states = apply_gru(self.gru, features.unflatten(0, observations.shape[:2]), hidden_states)
            features = torch.cat([features, states.flatten(0, 1)], 1)
        features = self.hidden(features).relu_()
        return self.output(features).T.contiguous()

    def export_parameters(self) -> Parameters:
        """Return a copy of the parameters as NumPy arrays."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.state_dict().items()}


class _Minibatch(NamedTuple):
    """Training data by row and step, except that `hidden_states` has no axis of steps."""

    observations: Tensor
    hidden_states: Tensor
    samples: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    value_targets: Tensor
    horizons: Tensor
    masks: Tensor | None = None


class PPOLearner:
    """Optimizes a network on rollouts.

    Args:
        parameters: The initial parameters.
        distribution: The action distribution.
        profile: The game's episode length and reward scale.
        schedule: The hyperparameters.
        device: The device of the network and its gradients.
    """

    def __init__(
        self,
        parameters: Parameters,
        distribution: Categorical | Normal,
        profile: GameProfile,
        schedule: Schedule,
        device: torch.device,
    ) -> None:
        self.network = ActorCritic(parameters, device)
        self._distribution = distribution
        self._profile = profile
        self._config = schedule.config
        self._n_minibatches = schedule.n_minibatches
        self._device = device
        self._optimizer = torch.optim.Adam(self.network.parameters(), eps=1e-6, fused=True)

    def update_network(self, rollout: Rollout, decay: float, rng: np.random.Generator) -> None:
        """Train on `rollout`, with the learning rate and the entropy weight multiplied by `decay`."""
        self._optimizer.param_groups[0]["lr"] = self._config.learning_rate * decay
        minibatches, advantage_std = self._create_minibatches(rollout)
        for _ in range(self._config.epochs):
            for index in rng.permutation(len(minibatches)):
                loss = self._compute_loss(minibatches[index], advantage_std, decay)
                self._optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
                self._optimizer.step()

    def _create_minibatches(self, rollout: Rollout) -> tuple[list[_Minibatch], Tensor]:
        """Return `rollout` in minibatches of whole rows, and the advantages' standard deviation."""
        config = self._config
        n_steps = len(rollout.rewards)
        if config.discount == 1:
            step_indices = rollout.first_step + np.arange(n_steps + 1)
            step_counts = np.maximum(self._profile.episode_length - step_indices, 1)
        else:
            step_counts = np.full(n_steps + 1, min(1 / (1 - config.discount), self._profile.episode_length))
        horizons = self._to_tensor(step_counts.astype(np.float32))[:, None]
        values = _compute_values(self._to_tensor(rollout.critic_outputs).movedim(-1, 0), horizons)
        if rollout.is_terminal or (rollout.statistics is not None and config.discount == 1):
            values[-1] = 0
        # No action changes an episode's length, so centering the rewards changes no policy's rank.
        rewards = self._to_tensor(rollout.rewards)
        rewards = (rewards - rewards.mean()) / self._profile.reward_std
        advantages = compute_advantages(rewards, values, config.discount, config.gae_lambda)
        advantage_std = advantages.std(correction=0) + 1e-8

        def transpose(array: np.ndarray | Tensor) -> Tensor:
            return self._to_tensor(array).transpose(0, 1).contiguous()

        columns = [
            transpose(rollout.observations),
            self._to_tensor(rollout.hidden_states),
            transpose(rollout.samples),
            transpose(rollout.log_probabilities),
            transpose((advantages - advantages.mean()) / advantage_std),
            transpose(values[:-1] + advantages),
            transpose(horizons[:-1].expand_as(rewards)),
        ]
        if rollout.masks is not None:
            columns.append(transpose(rollout.masks))
        # The markets are independent, so consecutive rows are a random sample.
        splits = [column.tensor_split(self._n_minibatches) for column in columns]
        return [_Minibatch(*tensors) for tensors in zip(*splits)], advantage_std

    def _compute_loss(self, batch: _Minibatch, advantage_std: Tensor, decay: float) -> Tensor:
        """Return the critic's squared error minus the clipped objective and the entropy bonus."""
        outputs = self.network(batch.observations, batch.hidden_states)
        action_outputs, critic_outputs = outputs.split([self._distribution.n_outputs, N_CRITIC_OUTPUTS])
        masks = None if batch.masks is None else batch.masks.flatten(0, 1).T
        log_probabilities, entropies = evaluate_samples(
            self._distribution, action_outputs, batch.samples.flatten(0, 1).T, masks
        )
        ratios = (log_probabilities - batch.log_probabilities.flatten()).exp()
        advantages = batch.advantages.flatten()
        clipped_ratios = ratios.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
        objective = torch.minimum(ratios * advantages, clipped_ratios * advantages)
        values = _compute_values(critic_outputs, batch.horizons.flatten())
        value_errors = (values - batch.value_targets.flatten()) / advantage_std
        entropy_weight = self._config.entropy_weight * decay
        return (_VALUE_WEIGHT * value_errors.square() - objective - entropy_weight * entropies).mean()

    def _to_tensor(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def compute_advantages(rewards: Tensor, values: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """Return generalized advantage estimates by step and row. `values` ends with the bootstrap values."""
    advantages = rewards + discount * values[1:] - values[:-1]
    steps = advantages.unbind()
    for step in reversed(range(len(steps) - 1)):
        steps[step].add_(steps[step + 1], alpha=discount * gae_lambda)
    return advantages


def evaluate_samples(
    distribution: Categorical | Normal, outputs: Tensor, samples: Tensor, masks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the log probabilities of `samples`, and the entropies. Each argument has a column per sample."""
    if isinstance(distribution, Normal):
        means, log_stds = outputs.chunk(2)
        log_stds = log_stds.clamp(*LOG_STD_RANGE)
        noise = (samples - means) / log_stds.exp()
        return -(noise.square() / 2 + log_stds).sum(0), log_stds.sum(0)
    if masks is not None:
        outputs = outputs.where(masks.contiguous(), _MASKED_LOGIT)
    log_probabilities = entropies = outputs.new_zeros(())
    for logits, choices in zip(outputs.split(distribution.sizes.tolist()), samples.long()):
        choice_log_probabilities = logits.log_softmax(0)
        log_probabilities = log_probabilities + choice_log_probabilities.gather(0, choices[None])[0]
        entropies = entropies - (choice_log_probabilities.exp() * choice_log_probabilities).sum(0)
    return log_probabilities, entropies


def _compute_values(critic_outputs: Tensor, horizons: Tensor) -> Tensor:
    """Return the state values. The second output is a reward per step of the horizon, so both stay small."""
    offsets, rates = critic_outputs
    return offsets + _HORIZON_SCALE * horizons * rates
