"""The adapter for torch modules."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from compete_env._core.checks import allow_none, check_bool, check_nonnegative
from compete_env.agents.adapters.common import draw_seed, is_torch_module
from compete_env.agents.adapters.input_buffer import InputBuffer
from compete_env.agents.adapters.torch_modules import (
    check_whole_numbers,
    fork_torch_rng,
    has_running_statistics,
    import_torch,
    iterate_frozen_layers,
    resolve_device,
    select_input_dtype,
)
from compete_env.agents.networks.agents import MLP
from compete_env.agents.networks.retraining import Retraining
from compete_env.agents.samples import RAW_INPUTS_REMEDY
from compete_env.data import Task
from compete_env.data.arrays import count_rows, is_sparse
from compete_env.data.batches import slice_rows
from compete_env.data.inputs import copy_inputs

DIVERGENCE_MESSAGE = "training diverged to non-finite weights: scale the data, or lower lr"
_PREDICTION_BATCH_SIZE = 4096
_PREDICTION_BATCH_VALUES = 2**18  # for raw inputs, whose activations can be far larger than the rows
# If the stored samples exceed those that a retraining uses by this factor, shuffling all of them would cost
# more than the gradient steps.
_MAX_SHUFFLE_RATIO = 64


@dataclass(eq=False)
class TorchAgent(Retraining):
    """A predictor that trains a torch module on the same schedule as `MLP`. It requires the `torch` extra.

    A market applies this adapter to a module automatically, so construct it only to set its options or to
    pass a factory with arguments. The module maps a batch of inputs to one logit for each class, or to one
    number for regression. For two classes, a single logit is accepted too. The agent stores every sample. It
    is first fitted to the seed set, and is then retrained at intervals, starting from the current weights.

    An array reaches the module as a tensor of the same shape, and is never rescaled. Integers keep their
    dtype if the module accepts it, as one that computes `images / 255` does. Otherwise, values get the dtype
    of the module's parameters, or int64 if it takes only that, as an `Embedding` does. A sparse batch is made
    dense, and a list or a frame is passed as it is. Each batch is a copy, so in-place layers are safe.

    Training does not change frozen parameters, or the statistics of a batch normalization layer that is
    frozen or is alone in eval mode. It raises an error if the weights become non-finite.

    A factory's weights, dropout and shuffling follow the run's seed, and the state of torch's global
    generators is preserved. Agents use those generators under a lock, so your own code must not draw from
    them in another thread during a run.

    Args:
        module: A factory or a module instance. The default is the network of `MLP`, on flattened rows.

            A factory is a function or a module class. It takes `(n_features, n_outputs)` or no arguments,
            where `n_features` is the number of values in one row. It is called with each seat's seed, so
            every seat has different initial weights.

            An instance is copied for each seat with its current weights, so a pretrained module keeps what
            it has learned. To reproduce such a run in another process, load the weights or call
            `torch.manual_seed` before you create the instance.
        optimizer: An optimizer class, or a function from parameters to an optimizer. The default is Adam.
        lr: The learning rate, which is passed to `optimizer` unless it is None.
        loss: A function of `(outputs, targets)`. For classification, it gets logits of shape
            `(n_rows, n_classes)` and int64 labels. For regression, it gets two vectors. The default is the
            cross-entropy or the mean squared error.
        device: The torch device of the module and its batches. The test suite covers the CPU, and CUDA was
            checked separately on an H100.
        batch_size: The number of samples in one gradient step.
        epochs: The maximum number of shuffled passes over the samples in one training.
        max_samples: A retraining also stops after the batch that brings the number of processed samples to
            this value. The first fit has no such limit, so that a large seed set is used in full.
        retrain_every: The number of new samples between retrainings.
        pure_predict: Whether `compete` may predict for many users in one batch. That is faster, but torch
            rounds a row differently in different batches, so `play` may select different winners.

    Raises:
        TypeError: If `module`, `optimizer` or `loss` is not callable.
        ValueError: If torch cannot use `device`, or another argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> from torch import nn
        >>> result = ce.compete("blobs", [ce.TorchAgent(nn.Linear, lr=0.1)] * 2, rounds=10, seed=0)
        >>> result.agents[0].model
        Linear(in_features=2, out_features=3, bias=True)
    """

    module: Any = None
    _: KW_ONLY
    optimizer: Callable[..., Any] | None = None
    lr: float | None = None
    loss: Callable[[Any, Any], Any] | None = None
    device: Any = "cpu"
    batch_size: int = MLP.batch_size
    epochs: int = MLP.epochs
    max_samples: int = MLP.max_samples
    retrain_every: int = MLP.retrain_every
    pure_predict: bool = False

    patience = Retraining.rows_until_retraining
    _checks: ClassVar = Retraining._checks | {"lr": allow_none(check_nonnegative), "pure_predict": check_bool}
    _structural_parameters = ("lr",)
    _buffer_class: ClassVar = InputBuffer
    if TYPE_CHECKING:  # At run time, the annotation would become a field.
        _samples: InputBuffer = field(init=False)

    def __post_init__(self) -> None:
        for name, expected in (
            ("module", "a torch module or a function that returns one"),
            ("optimizer", "a class such as torch.optim.SGD, or a function of the parameters"),
            ("loss", "a function of (outputs, targets)"),
        ):
            value = getattr(self, name)
            if value is not None and not callable(value):
                raise TypeError(f"{name} must be {expected}, got {type(value).__name__}")
        self.device = resolve_device(self.device)
        self._model: Any = self.module if is_torch_module(self.module) else None
        super().__post_init__()

    @property
    def is_adapter(self) -> bool:
        """Whether the agent is reported under the class name of the user's module.

        :meta private:
        """
        return self.module is not None and self._model is not None

    @property
    def model(self) -> Any:
        """The wrapped module in its current state of training."""
        return self._model

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all samples, and create the seat's module.

        Args:
            task: The market's task.
            rng: The source of initial weights, dropout and shuffling.

        Raises:
            ValueError: If the module's input or output size does not match `task`.
        """
        super().reset(task, rng)
        self._max_outputs: float = task.n_classes or 1
        self._check_output_count()

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        if self._has_learned():
            super()._resume(task, rng)
            return
        self.reset(task, rng)
        self._is_fitted = True
        self._next_training_count = self.retrain_every

    def _compute_outputs(self, X: Any) -> np.ndarray:
        torch = import_torch()
        samples = self._samples
        X = samples.validate_inputs(X)
        row_count = count_rows(X)
        if not self._model_sizes:
            return np.zeros((row_count, 1))
        batch_size = _PREDICTION_BATCH_SIZE
        if samples.input_shape is not None:
            batch_size = int(np.clip(_PREDICTION_BATCH_VALUES // (samples.n_features or 4096), 8, batch_size))
        batches = (slice_rows(X, start, start + batch_size) for start in range(0, row_count or 1, batch_size))
        self._predict_call_count += 1
        with fork_torch_rng(self._key + self._predict_call_count, self.device), torch.no_grad():
            outputs = torch.cat([self._call_module(self._convert_inputs(batch)) for batch in batches])
        return outputs.cpu().double().numpy()[:, : samples.n_classes or 1]

    def _convert_inputs(self, X: Any) -> Any:
        """Return the batch `X` as a tensor, unless it is a list or a frame."""
        if self._input_dtype is None:
            return X
        X = X.toarray() if is_sparse(X) else np.require(X, requirements=["C", "W"])
        if not self._input_dtype.is_floating_point:
            check_whole_numbers(X)
        return import_torch().from_numpy(X)

    def _call_module(self, X: Any) -> Any:
        """Return the module's outputs for a result of `_convert_inputs`, of shape (rows, classes or 1)."""
        # An in-place layer would otherwise overwrite the caller's array, or a batch that L-BFGS reuses.
        if self._input_dtype is not None:
            outputs = self._model(X.to(self.device, self._input_dtype, copy=True))
            return self._validate_outputs(outputs, len(X))
        outputs = self._validate_outputs(self._model(copy_inputs(X)), len(X))
        self._n_outputs = outputs.shape[1]
        self._check_output_count()
        return outputs

    def _validate_outputs(self, outputs: Any, row_count: int) -> Any:
        """Return the module's `outputs` for `row_count` rows, with shape (rows, classes) or (rows, 1)."""
        torch = import_torch()
        if not torch.is_tensor(outputs) or outputs.shape[:1] != (row_count,) or outputs.ndim > 2:
            actual = tuple(outputs.shape) if hasattr(outputs, "shape") else type(outputs).__name__
            raise ValueError(
                f"module must return a (rows, outputs) tensor for {row_count} rows, got {actual}"
            )
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        is_single_logit = self._samples.n_classes > 0 and outputs.shape[1] == 1
        return torch.nn.functional.pad(outputs, (1, 0)) if is_single_logit else outputs

    def _build_model(self, n_features: int, n_classes: int) -> None:
        torch = import_torch()
        with fork_torch_rng(draw_seed(self._rng), self.device), torch.no_grad():
            self._model = self._create_module(n_features, n_classes or 1).to(self.device)
            self._frozen_layers = list(iterate_frozen_layers(self._model))
            self._model.eval()
            first_parameter = next(self._model.parameters(), None)
            if first_parameter is None:
                raise ValueError(f"{type(self._model).__name__} has no parameters to train")
            self._dtype = first_parameter.dtype
            self._predict_call_count = 0
            self._probe_module(n_features)
        # Without `reset`, `n_classes` counts only the classes seen so far.
        self._max_outputs = np.inf if n_classes else 1
        self._check_output_count()
        self._optimizer = self._create_optimizer()
        loss: Any = self.loss or (torch.nn.CrossEntropyLoss() if n_classes else torch.nn.MSELoss())
        self._loss = copy.deepcopy(loss).to(self.device) if is_torch_module(loss) else loss

    def _probe_module(self, n_features: int) -> None:
        """Find the module's input dtype and number of outputs. The call also initializes lazy layers."""
        samples = self._samples
        self._input_dtype: Any = None
        self._n_outputs = samples.n_classes or 1
        if not self._has_numeric_inputs:  # No made-up input suits every module, so each call is checked.
            return
        row = np.zeros(samples.input_shape or n_features, samples.input_dtype or np.float32)

        def count_outputs(X: Any) -> None:
            self._input_dtype = X.dtype
            self._n_outputs = self._call_module(X).shape[1]

        try:
            select_input_dtype(count_outputs, row, self._dtype)
        except RuntimeError as error:
            rows = f"{n_features} features" if row.ndim == 1 else f"shape {row.shape}"
            raise ValueError(f"module does not accept rows of {rows}: {error}") from error

    @property
    def _has_numeric_inputs(self) -> bool:
        return self._samples.input_shape is None or self._samples.input_dtype is not None

    def _check_output_count(self) -> None:
        """Raise unless the module has an output for each known class, and at most `_max_outputs`."""
        minimum = self._samples.n_classes or 1
        if not minimum <= self._n_outputs <= self._max_outputs:
            expected = f"one for each of {minimum} classes" if self._samples.n_classes else "1 for regression"
            raise ValueError(f"module has {self._n_outputs} outputs, expected {expected}")

    def _create_module(self, n_features: int, n_outputs: int) -> Any:
        """Return a new module for `n_features` inputs and `n_outputs` outputs, as `self.module` specifies."""
        nn = import_torch().nn
        if self.module is None:
            if not self._has_numeric_inputs:
                raise ValueError(
                    f"the default module takes only numbers: pass a module, or {RAW_INPUTS_REMEDY}"
                )
            layers = [nn.Flatten()] if self._samples.input_shape else []
            layers += [nn.Linear(n_features, MLP.hidden), nn.ReLU(), nn.Linear(MLP.hidden, n_outputs)]
            return nn.Sequential(*layers)
        if is_torch_module(self.module):
            return copy.deepcopy(self.module)
        module = self.module(n_features, n_outputs) if has_required_arguments(self.module) else self.module()
        if not is_torch_module(module):
            raise ValueError(f"the module factory must return a torch module, got {type(module).__name__}")
        return copy.deepcopy(module)

    def _create_optimizer(self) -> Any:
        """Return a new optimizer for the parameters of the current module."""
        is_fused = self.device.type in ("cpu", "cuda")
        optimizer_factory = self.optimizer or partial(import_torch().optim.Adam, fused=is_fused)
        keywords = {} if self.lr is None else {"lr": self.lr}
        return optimizer_factory(self._model.parameters(), **keywords)

    def _train_model(self, steps: int) -> None:
        torch = import_torch()
        samples = self._samples
        if self._model in self._frozen_layers:
            return
        batches = (
            indices[start : start + self.batch_size]
            for indices in self._iterate_epochs(samples.count, steps, torch.default_generator)
            for start in range(0, len(indices), self.batch_size)
        )
        is_single_row = None
        with fork_torch_rng(draw_seed(self._rng), self.device), torch.enable_grad():
            for batch in itertools.islice(batches, steps):
                if is_single_row != (len(batch) == 1):
                    is_single_row = len(batch) == 1
                    self._set_training_mode(len(batch))
                X = self._convert_inputs(samples.take_inputs(batch))
                y = torch.from_numpy(samples.cast_targets(samples.y[batch]))
                y = (y if samples.n_classes else y.to(self._dtype)).to(self.device)
                self._optimizer.step(partial(self._compute_gradients, X, y))
        self._model.eval()
        if not all(parameter.isfinite().all() for parameter in self._model.parameters()):
            raise FloatingPointError(DIVERGENCE_MESSAGE)

    def _set_training_mode(self, row_count: int) -> None:
        """Put the module in training mode for a batch of `row_count` rows."""
        frozen_layers = set(self._frozen_layers)
        self._model.train()
        for layer in filter(has_running_statistics, self._model.modules()):
            layer.train(row_count > 1 and layer not in frozen_layers)  # One row has no variance.

    def _iterate_epochs(self, sample_count: int, step_count: int, generator: Any) -> Iterator[np.ndarray]:
        """Yield the shuffled sample indices of each epoch indefinitely, for `step_count` gradient steps."""
        torch = import_torch()
        required_count = step_count * self.batch_size
        while True:
            if sample_count > _MAX_SHUFFLE_RATIO * required_count:
                yield self._rng.choice(sample_count, required_count, replace=False)
            else:
                yield torch.randperm(sample_count, generator=generator).numpy()

    def _compute_gradients(self, X: Any, y: Any) -> Any:
        """Backpropagate the loss on the batch `X` and `y`, and return that loss."""
        self._optimizer.zero_grad()
        outputs = self._call_module(X)
        loss = self._loss(outputs if self._samples.n_classes else outputs[:, 0], y)
        loss.backward()
        return loss


def has_required_arguments(factory: Callable[..., Any]) -> bool:
    """Return whether `factory` cannot be called without arguments."""
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return True
    return False
