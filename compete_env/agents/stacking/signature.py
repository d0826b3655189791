"""Signatures of `TorchAgent`s. Agents with equal signatures differ only in the tensors that a stack holds.

A stack runs one agent's Python code for all of them. So a signature
covers every Python value that this code reads, and code with hooks or mutable state has no signature.
"""

import dis
from functools import lru_cache, partial
from numbers import Number
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import torch

from compete_env.agents.adapters.torch import TorchAgent

# These update each element independently, so they can treat a module's parameters as one vector.
_ELEMENTWISE_OPTIMIZERS = (
    torch.optim.SGD,
    torch.optim.Adam,
    torch.optim.AdamW,
    torch.optim.RMSprop,
    torch.optim.Adagrad,
    torch.optim.Adadelta,
    torch.optim.Adamax,
    torch.optim.NAdam,
    torch.optim.RAdam,
)
# The submodules of `torch.nn.modules` whose layers are accepted. Embeddings are not: `vmap` applies their
# `padding_idx` to the first slot only.
_LAYER_KINDS = (
    *("module", "container", "flatten", "linear", "conv", "pooling", "activation", "dropout"),
    *("batchnorm", "instancenorm", "normalization", "loss"),
)
_CONSTANT_TYPES = (Number, str, NoneType, torch.dtype, torch.device, ModuleType)
_TORCH_ATTRIBUTES = frozenset(vars(torch.nn.Module())) - {"training"}


class UnstackableError(Exception):
    """A stack might not train an agent as the agent itself would."""


def compute_signature(agent: TorchAgent) -> Any:
    """Return the signature of `agent`, which has been reset.

    Raises:
        UnstackableError: If the agent's module, loss or optimizer has none.
    """
    module = agent.model
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= module.named_buffers(remove_duplicate=False)
    names = {tensor: name for name, tensor in tensors.items()}
    frozen_layers = set(agent._frozen_layers)
    return (
        agent.batch_size,
        agent.retrain_every,
        agent._input_dtype,
        tuple(
            (name, names[tensor], tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad)
            for name, tensor in tensors.items()
        ),
        tuple(
            (name, _describe_layer(layer), layer in frozen_layers)
            for name, layer in module.named_modules(remove_duplicate=False)
        ),
        _describe_value(agent._loss),
        _describe_optimizer(agent._optimizer, names),
    )


def _describe_optimizer(optimizer: Any, names: dict[torch.Tensor, str]) -> Any:
    """Return the class and the parameter groups of `optimizer`. `names` has the name of each parameter."""
    if type(optimizer) not in _ELEMENTWISE_OPTIMIZERS or "step" in vars(optimizer) or _has_hooks(optimizer):
        raise UnstackableError(f"unsupported optimizer {type(optimizer).__name__}")
    groups = []
    for group in optimizer.param_groups:
        # With dampening, SGD's first step differs from a step with zero momentum.
        if group.get("dampening") or not all(parameter in names for parameter in group["params"]):
            raise UnstackableError("the optimizer has dampening, or parameters outside the module")
        groups.append(group | {"params": [names[parameter] for parameter in group["params"]]})
    return type(optimizer), _describe_value(groups)


def _describe_layer(layer: torch.nn.Module) -> Any:
    """Return the code and the attributes of `layer`, without its parameters, buffers and children."""
    if _has_hooks(layer):
        raise UnstackableError(f"{type(layer).__name__} has hooks")
    attributes = {name: value for name, value in vars(layer).items() if name not in _TORCH_ATTRIBUTES}
    return _describe_class(type(layer)), _describe_value(attributes)


def _describe_class(layer_class: type) -> Any:
    """Return torch's `layer_class` itself, or the members of another, which a factory may define anew."""
    if _is_from_torch(layer_class) and layer_class.__module__.rpartition(".")[2] not in _LAYER_KINDS:
        raise UnstackableError(f"unsupported layer {layer_class.__name__}")
    if _is_from_torch(layer_class) or layer_class is object:
        return layer_class
    members = {
        name: value
        for name, value in vars(layer_class).items()
        if name == "__call__" or not name.startswith("__")
    }
    return _describe_value(tuple(members.items()), is_shared=True), tuple(
        map(_describe_class, layer_class.__bases__)
    )


def _describe_value(value: Any, is_shared: bool = False) -> Any:
    """Return `value` in hashable form. A value that `is_shared` between agents must be no list or dict."""
    if isinstance(value, _CONSTANT_TYPES):
        return type(value), value
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    if isinstance(value, tuple) or (isinstance(value, list) and not is_shared):
        return tuple(_describe_value(item, is_shared) for item in value)
    if isinstance(value, dict) and not is_shared:
        return tuple((key, _describe_value(item)) for key, item in value.items())
    if isinstance(value, torch.Tensor) and not value.requires_grad:
        return value.dtype, value.shape, value.numpy(force=True).tobytes()
    if isinstance(value, torch.nn.Module):
        layers = tuple(map(_describe_layer, value.modules()))
        return layers, _describe_value((*value.parameters(), *value.buffers()))
    if isinstance(value, partial):
        return _describe_value((value.func, value.args, tuple(value.keywords.items())), is_shared=True)
    if isinstance(value, staticmethod | classmethod | property):
        return _describe_value(value.fget if isinstance(value, property) else value.__func__)
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | type | None):
        return value
    if isinstance(value, FunctionType):
        return value if _is_from_torch(value) else _describe_function(value)
    raise UnstackableError(f"a {type(value).__name__} may hold state")


def _describe_function(function: FunctionType) -> Any:
    """Return the code of `function`, with the defaults, closure variables and globals that it reads."""
    instructions = _list_instructions(function.__code__)
    global_names = [name for operation, name in instructions if operation == "LOAD_GLOBAL"]
    values = [function.__globals__.get(name) for name in global_names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
    names = [name for _, name in instructions]
    names += [value.__name__ for value in values if isinstance(value, ModuleType)]
    if any(name.endswith(("random", "embedding")) for name in names):
        raise UnstackableError(f"{function.__name__} may use an embedding, or a generator outside torch")
    return function.__code__, _describe_value(tuple(values), is_shared=True)


@lru_cache
def _list_instructions(code: CodeType) -> list[tuple[str, str]]:
    """Return the operation and the name of each use of a global or an attribute, in nested `code` too."""
    instructions = [
        (each.opname, each.argval) for each in dis.get_instructions(code) if each.opcode in dis.hasname
    ]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            instructions += _list_instructions(constant)
    return instructions


def _has_hooks(obj: Any) -> bool:
    """Return whether a hook is registered on the layer or optimizer `obj`."""
    return any(value for name, value in vars(obj).items() if name.endswith("_hooks"))


def _is_from_torch(obj: Any) -> bool:
    """Return whether torch defines the class or function `obj`."""
    return (obj.__module__ or "").partition(".")[0] == "torch"
