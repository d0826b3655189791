"""What `SklearnAgent` must do differently for skorch networks, alone or inside a pipeline or search.

Unlike scikit-learn's estimators, skorch passes its arrays to torch unconverted, draws from torch's global
generators, and infers `classes_` from the last batch rather than from the module's outputs.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from compete_env.agents.adapters.common import is_library_instance, iterate_all_components, iterate_components
from compete_env.agents.adapters.sklearn_copying import copy_estimator
from compete_env.agents.adapters.torch_modules import fork_torch_rng, import_torch, select_input_dtype
from compete_env.data.batches import slice_rows
from compete_env.data.inputs import copy_inputs


def is_network(obj: Any) -> bool:
    """Return whether `obj` is an instance of `skorch.NeuralNet`."""
    return is_library_instance(obj, "skorch", "NeuralNet")


def is_binary_network(obj: Any) -> bool:
    """Return whether `obj` is an instance of `skorch.NeuralNetBinaryClassifier`."""
    return is_library_instance(obj, "skorch", "NeuralNetBinaryClassifier")


def iterate_networks(model: Any) -> Iterator[Any]:
    """Yield each skorch network in the estimator `model`, including those inside a `FrozenEstimator`."""
    return filter(is_network, iterate_all_components(model))


def get_device(network: Any) -> Any:
    """Return the `torch.device` on which `network` runs."""
    return import_torch().empty(0, device=network.device).device


def infer_float_dtype(network: Any) -> type[np.floating]:
    """Return float64 if the module of `network` has float64 parameters, and otherwise float32."""
    parameters = _get_initialized_network(network).module_.parameters()
    is_double = any(parameter.dtype == import_torch().float64 for parameter in parameters)
    return np.float64 if is_double else np.float32


def infer_input_dtype(network: Any, row: np.ndarray, float_dtype: Any) -> np.dtype:
    """Return the dtype in which `network` takes rows like `row`, or `float_dtype` if it takes none."""
    torch, device = import_torch(), get_device(network)
    network = copy_estimator(_get_initialized_network(network))
    network.module_.eval()
    torch_dtype = torch.from_numpy(np.zeros(0, float_dtype)).dtype
    # `fit` reports a module's error with the real inputs.
    with fork_torch_rng(0, device), torch.no_grad(), suppress(Exception):
        torch_dtype = select_input_dtype(network.infer, row, torch_dtype)
    return torch.zeros(0, dtype=torch_dtype).numpy().dtype


def _get_initialized_network(network: Any) -> Any:
    """Return `network` if it is initialized, and otherwise an initialized copy."""
    if network.initialized_:
        return network
    with fork_torch_rng(0, get_device(network)):
        network = copy_estimator(network)
        network.callbacks = "disable"
        return network.initialize()


def declare_classes(model: Any, n_classes: int) -> None:
    """Set `classes` to all `n_classes` labels in each network of `model` that is not frozen."""
    for component in iterate_components(model):
        if is_library_instance(component, "skorch", "NeuralNetClassifier"):
            component.classes = np.arange(n_classes)


def convert_targets(
    model: Any, X: Any, y: np.ndarray, n_classes: int, float_dtype: Any, is_fitted: bool
) -> np.ndarray:
    """Convert targets to the dtype and shape that a network's loss function requires.

    Args:
        model: An estimator that contains a network.
        X: The inputs, as `model` takes them.
        y: The target of each row, as a vector.
        n_classes: The task's number of classes, or 0 for regression.
        float_dtype: The dtype of the network's parameters.
        is_fitted: Whether `model` can predict.

    Returns:
        The targets. For regression, they have the shape of the module's outputs, since the loss would
        otherwise broadcast (rows, 1) against (rows,) and train the network to predict the mean.
    """
    if n_classes:
        return y.astype(float_dtype) if any(map(is_binary_network, iterate_networks(model))) else y
    y = y.astype(float_dtype)
    if not is_fitted:
        model = copy_estimator(model)
        for network in iterate_networks(model):
            network.max_epochs = 0
            network.callbacks = "disable"
        model.fit(copy_inputs(X), y)
    return y[:, None] if model.predict(copy_inputs(slice_rows(X, 0, 1))).ndim == 2 else y
