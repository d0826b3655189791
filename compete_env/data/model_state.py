"""Detection of a refit or a replacement of the models and variables that a transform uses."""

import dis
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

type ReferencePath = tuple[Any, ...]  # the variables, attributes and keys from a function to an object
type ModelRecord = dict[ReferencePath, list[Any]]

_MAX_PATH_LENGTH = 8
_MAX_CONTAINER_SIZE = 64  # A larger container holds data, and would be slow to search.
_LIBRARY_DIRECTORIES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
_CONTAINER_TYPES = dict, list, tuple
_SCALAR_TYPES = str, bytes, int, float, bool, type(None)


def record_models(function: Any) -> ModelRecord:
    """Return the state of each scikit-learn estimator and torch module that `function` refers to.

    The search follows variables, default arguments, small containers, and the attributes that the code names.
    A variable that holds a scalar or an array counts as a model, unless the function itself assigns it.
    """
    record: ModelRecord = {}

    def visit(obj: Any, path: ReferencePath, names: frozenset[str], ancestor_ids: tuple[int, ...]) -> None:
        if type(obj) in _SCALAR_TYPES or isinstance(obj, type | ModuleType) or id(obj) in ancestor_ids:
            return
        if _is_model(obj):
            record[path] = _list_model_state(obj)
        elif len(path) < _MAX_PATH_LENGTH:
            names = _add_attribute_names(obj, names)
            for key, member in _list_members(obj, names):
                if _is_read_only_variable(obj, key, member):
                    record[*path, key] = [member]
                else:
                    visit(member, (*path, key), names, (*ancestor_ids, id(obj)))

    visit(function, (), frozenset(), ())
    return record


def find_changed_models(record: ModelRecord, function: Any) -> list[ReferencePath]:
    """Return the paths in `record` at which `function` now has another model, or one in another state."""
    current = record_models(function) if record else {}
    return [path for path, state in record.items() if not _is_same_state(state, current.get(path))]


def _is_same_state(old: list[Any], new: list[Any] | None) -> bool:
    return (
        new is not None
        and len(old) == len(new)
        and all(a is b or (type(a) is type(b) in _SCALAR_TYPES and a == b) for a, b in zip(old, new))
    )


def _is_read_only_variable(owner: Any, name: Any, value: Any) -> bool:
    """Return whether `value` is a scalar or an array, and `owner` a function that never assigns `name`."""
    if not (isinstance(owner, FunctionType) and isinstance(value, (*_SCALAR_TYPES, np.ndarray, np.generic))):
        return False
    return not any(name in _collect_names(owner.__code__, store) for store in ("STORE_GLOBAL", "STORE_DEREF"))


def _is_model(obj: Any) -> bool:
    return hasattr(type(obj), "named_parameters") or hasattr(type(obj), "get_params")


def _list_model_state(model: Any) -> list[Any]:
    """Return values that are replaced when `model` is refitted or trained."""
    if hasattr(type(model), "named_parameters"):
        # torch counts the in-place updates of a tensor, unless it was created in inference mode.
        tensors = model.parameters()
        return [value for t in tensors for value in (t, 0 if t.is_inference() else t._version)]
    estimator_class: type = type(model)
    attributes, parameter_names = vars(model), _list_parameter_names(estimator_class)
    # A fitted integer may be a counter of calls, and a function may be a method that keeps its object alive.
    state = [value for name, value in attributes.items() if name.endswith("_") and type(value) is not int]
    state += [attributes.get(name) for name in parameter_names if not callable(attributes.get(name))]
    steps = [*attributes.get("steps", ()), *attributes.get("transformer_list", ())]
    return state + [value for _, step in steps if _is_model(step) for value in _list_model_state(step)]


@lru_cache(maxsize=256)
def _list_parameter_names(estimator_class: type) -> list[str]:
    return list(inspect.signature(estimator_class).parameters)


def _list_members(obj: Any, names: frozenset[str]) -> list[tuple[Any, Any]]:
    """Return the objects that `obj` refers to, each after its key. Of its attributes, only `names` count."""
    if isinstance(obj, partial):
        return [("__func__", obj.func), *enumerate(obj.args), *obj.keywords.items()]
    if isinstance(obj, MethodType):
        owner = "__self__", obj.__self__
        return [owner] if _is_model(obj.__self__) else [owner, ("__func__", obj.__func__)]
    if isinstance(obj, FunctionType):
        return list(_iterate_variables(obj))
    if type(obj) in _CONTAINER_TYPES:
        items = obj.items() if type(obj) is dict else enumerate(obj)
        return list(items) if len(obj) <= _MAX_CONTAINER_SIZE else []
    # A static lookup runs no property, which could be slow or load a model.
    return [(name, inspect.getattr_static(obj, name, None)) for name in sorted(names | {"__call__"})]


def _iterate_variables(function: FunctionType) -> Iterator[tuple[Any, Any]]:
    """Yield the default arguments, the captured variables and the globals of `function`, with their keys."""
    yield from enumerate(function.__defaults__ or ())
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # raised by an empty cell
            yield name, cell.cell_contents
    is_library = function.__code__.co_filename.startswith(_LIBRARY_DIRECTORIES)  # slow to search further
    for name in _collect_names(function.__code__, "LOAD_GLOBAL"):
        if _is_model(value := function.__globals__.get(name)) or not is_library:
            yield name, value


def _add_attribute_names(obj: Any, names: frozenset[str]) -> frozenset[str]:
    """Return `names` with the attributes that the function `obj`, or its methods among `names`, read."""
    function = obj.__func__ if isinstance(obj, MethodType) else obj
    if isinstance(function, FunctionType):
        return names | _collect_names(function.__code__, "LOAD_ATTR")
    if type(obj) in _CONTAINER_TYPES:
        return names
    pending_names = [*names, "__call__"]
    for name in pending_names:
        if isinstance(method := inspect.getattr_static(obj, name, None), FunctionType):
            new_names = _collect_names(method.__code__, "LOAD_ATTR") - names
            pending_names += new_names
            names |= new_names
    return names


@lru_cache(maxsize=1024)
def _collect_names(code: CodeType, operation: str) -> frozenset[str]:
    """Return the names that the instruction `operation` uses in `code` and in its nested functions."""
    names = frozenset(step.argval for step in dis.get_instructions(code) if step.opname == operation)
    nested_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names.union(*(_collect_names(nested_code, operation) for nested_code in nested_codes))
