"""Digests of the user's code and of the values that it can reach, which are the same in every process.

Pickle traverses the objects. Libraries are identified by name, so a change to one of them, or to a file
that a run reads, is detected only by replaying runs.
"""

import dataclasses
import hashlib
import inspect
import sys
from collections import defaultdict
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from compete_env.agents.base import BuiltInAgent
from compete_env.agents.labels import format_label, get_changed_fields
from compete_env.data import Dataset, Phases, Preferences
from compete_env.data.hashing import hash_objects
from compete_env.experiments.storage.bytecode import list_global_names, list_imports, normalize_code
from compete_env.experiments.workers.module_origin import (
    find_user_module,
    get_package_name,
    is_library_module,
)

# Objects that are built only from these packages behave the same under one version of this package.
_STABLE_PACKAGES = {"builtins", "compete_env", "copyreg", "functools", "numpy"}
# Attributes that hold documentation, locations or the interpreter's caches.
_IGNORED_ATTRIBUTES = {
    *("__doc__", "__annotations__", "__annotations_cache__", "__annotate__", "__annotate_func__"),
    *("__module__", "__firstlineno__", "__file__", "__cached__", "__path__", "__spec__", "__loader__"),
    *("__builtins__", "__dict__", "__weakref__", "__slotnames__", "__warningregistry__", "_abc_impl"),
}


class Fingerprint(NamedTuple):
    """The digests of one value.

    Attributes:
        state: The digest of all values and user code that it can reach, or None if they cannot be traversed.
        code: By qualified name, the digest of each user function that it can reach.
        is_complete: Whether the digests and this package's version fully determine the value's behavior.
    """

    state: str | None
    code: dict[str, str]
    is_complete: bool


def compute_fingerprint(value: Any) -> Fingerprint:
    """Return the digests of `value` and of the functions, classes, modules and values that it can reach."""
    digest = hashlib.sha256()
    pickler = _FingerprintPickler(SimpleNamespace(write=digest.update))
    try:
        pickler.dump(value)
    except Exception:  # for example, a linked structure that exceeds the recursion limit
        return Fingerprint(state=None, code={}, is_complete=False)
    code = {name: _hash_text(repr(sorted(digests)))[:16] for name, digests in pickler.code_digests.items()}
    return Fingerprint(digest.hexdigest()[:16], code, pickler.is_complete)


def hash_data(data: Dataset | Preferences) -> str:
    """Return the digest of the rows of `data`. Manifests of all formats store it, so it must not change."""
    if isinstance(data, Preferences):
        return _hash_components([data.matrix])[:16]
    groups = {name: data.groups[name].codes for name in sorted(data.groups)}
    rounds = [phase.rounds for phase in data.phases] if isinstance(data, Phases) else []
    targets = hash_objects(data.targets) if data.task == "generation" else data.targets
    inputs = data._inputs.list_digest_components()
    components = [*inputs, targets, data.n_train, data.n_classes, data.ordered, groups, *rounds]
    return _hash_components(components)[:16]


class _FingerprintPickler(cloudpickle.Pickler):
    """Writes a canonical description of an object graph to `file`. The output cannot be unpickled.

    Attributes:
        code_digests: By qualified name, the digests of the user's functions in the graph.
        is_complete: Whether the graph has only untrained objects from `_STABLE_PACKAGES`.
    """

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.code_digests: defaultdict[str, set[str]] = defaultdict(set)
        self.is_complete = True
        self._module_specs: dict[str, ModuleSpec | None] = {}

    def persistent_id(self, obj: Any) -> Any:
        """Return a substitute for `obj` if it is a library's, or if its pickle varies between processes."""
        obj_type = type(obj)
        if obj_type is str:  # the pickle of equal strings or tuples depends on whether they are one object
            return obj.encode(errors="surrogatepass")
        if obj_type is tuple:
            return [b"tuple", *obj]
        if obj_type in (set, frozenset):
            return [b"set", *sorted(obj, key=lambda item: str(format_label(item)))]
        if issubclass(obj_type, type) and is_library_module(module := _get_module_name(obj)):
            return self._identify_library_object(module, obj.__qualname__)
        if issubclass(obj_type, ModuleType) and is_library_module(obj.__name__):
            return self._identify_library_object(obj.__name__, "")
        return None

    def reducer_override(self, obj: Any) -> Any:
        """Return a reduction whose state describes `obj`. Pickle memoizes `obj` first, so cycles end."""
        components = self._get_components(obj)
        if components is None:
            reducer = self.dispatch_table.get(type(obj))
            try:
                reduction = reducer(obj) if reducer else obj.__reduce_ex__(5)
            except Exception:  # a lock, a connection or another resource
                self.is_complete = False
                reduction = ""
            if not isinstance(reduction, str):
                return reduction
            components = [type(obj), reduction]
        return object, (), components

    def _get_components(self, obj: Any) -> list[Any] | None:
        """Return the values that determine the behavior of `obj`, or None to use its own reduction."""
        declared_fingerprint = inspect.getattr_static(obj, "fingerprint", None)
        if isinstance(declared_fingerprint, str):
            self.is_complete = False
            self.code_digests["the declared fingerprint"].add(declared_fingerprint)
            return [declared_fingerprint]
        match obj:
            case FunctionType():
                return self._get_function_components(obj)
            case CodeType():
                return [normalize_code(obj)]
            case type():
                self.is_complete = False
                return [obj.__qualname__, type(obj), obj.__bases__, _get_attributes(obj)]
            case ModuleType():
                self.is_complete = False
                return [_get_attributes(obj)]
            case ModuleSpec() if obj is self._module_specs.get(obj.name):
                return self._get_imported_module_components(obj)
            case TypeVar():  # its own pickle contains a random id
                return [obj.__name__]
            case np.random.RandomState() if obj is np.random.mtrand._rand:
                # NumPy's global generator, which SciPy's distributions hold, has a new state in each process.
                return []
            case Dataset() | Preferences():
                return [type(obj), hash_data(obj), obj.summary()]
        module = _get_module_name(type(obj))
        if not is_library_module(module):
            return None
        attributes = getattr(obj, "__dict__", {})
        if "__wrapped__" in attributes:  # a cached or compiled function, whose own pickle omits its code
            return [type(obj), attributes["__wrapped__"]]
        if (torch := sys.modules.get("torch")) and isinstance(obj, torch.Tensor):
            with suppress(TypeError, RuntimeError):  # raised for a lazy or sparse tensor, and for bfloat16
                return [type(obj), obj.numpy(force=True)]  # its own pickle contains a memory address
        if dataclasses.is_dataclass(obj) and get_package_name(module) == "compete_env":
            is_patched = any(isinstance(attribute, FunctionType) for attribute in attributes.values())
            if not (is_patched or (isinstance(obj, BuiltInAgent) and obj._has_learned())):
                # Omitting defaults lets a later version add a field without changing the digest.
                return [type(obj), get_changed_fields(obj)]
            self.is_complete = False
        return None

    def _get_function_components(self, function: FunctionType) -> list[Any]:
        """Return the code of `function`, and its defaults, closure, globals and imports."""
        code = function.__code__
        namespace = function.__globals__
        bound_values = [function.__defaults__, function.__kwdefaults__, function.__closure__]
        # `__module__` is not used, because a library's decorator copies it from the user's function.
        module = namespace.get("__name__")
        if is_library_module(module):
            identity = self._identify_library_object(module, code.co_qualname)
            is_nested = function.__closure__ or "<locals>" in code.co_qualname
            return [identity, *bound_values] if is_nested else [identity]
        global_values = {name: namespace[name] for name in list_global_names(code) if name in namespace}
        code_components = self._get_code_components(code.co_qualname, code, namespace.get("__package__"))
        return [*code_components, *bound_values, global_values, _get_attributes(function)]

    def _get_imported_module_components(self, spec: ModuleSpec) -> list[Any]:
        """Return the code in the file of `spec`, which workers import, and the module if it is loaded."""
        components: list[Any] = [sys.modules.get(spec.name)]
        if isinstance(spec.loader, SourceFileLoader):
            with suppress(SyntaxError):  # a run that imports the module reports it
                code = spec.loader.source_to_code(spec.loader.get_data(spec.loader.path), spec.loader.path)
                components += self._get_code_components(f"module {spec.name}", code, spec.parent)
        return components

    def _get_code_components(self, name: str, code: CodeType, package: str | None) -> list[Any]:
        """Record the user's `code` under `name`, and return its digest and the user modules it imports."""
        self.is_complete = False
        digest = _hash_text(repr(normalize_code(code)))
        self.code_digests[name].add(digest)
        imports = list_imports(code, package)
        for module in imports:
            if module not in self._module_specs:
                self._module_specs[module] = find_user_module(module)
        return [digest, *(self._module_specs[module] for module in imports)]

    def _identify_library_object(self, module: str | None, name: str) -> bytes:
        self.is_complete &= get_package_name(module) in _STABLE_PACKAGES
        return f"{module}:{name}".encode()


def _get_module_name(cls: type) -> str:
    """Return the module of `cls`. For Cython's function type, `__module__` is a descriptor instead."""
    return cls.__module__ if isinstance(cls.__module__, str) else "builtins"


def _get_attributes(obj: Any) -> list[tuple[str, Any]]:
    """Return the attributes of a function, class or module by name, without `_IGNORED_ATTRIBUTES`."""
    attributes = vars(obj)
    return [(name, attributes[name]) for name in sorted(attributes.keys() - _IGNORED_ATTRIBUTES)]


def _hash_components(components: Any) -> str:
    """Return the digest of a sequence of arrays, scalars and dicts of them."""
    digests = []
    for component in components:
        if isinstance(component, np.ndarray | np.generic):
            content = hashlib.sha256(np.ascontiguousarray(component).view(np.uint8).data).hexdigest()
            digests.append(_hash_components([component.dtype.str, component.shape, content]))
        elif isinstance(component, dict):
            digests.append(_hash_components(["dict", *component.items()]))
        elif isinstance(component, tuple):
            digests.append(_hash_components(["tuple", *component]))
        else:
            digests.append(_hash_text(repr(component)))
    return _hash_text("".join(digests))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
