"""Pickles that restore a class in a process which cannot import it."""

from typing import Any, Self
from weakref import WeakValueDictionary

import cloudpickle

# Loading a cloudpickle of a class that exists in the process would overwrite the class's attributes.
_CLASSES_BY_PICKLE: WeakValueDictionary[bytes, type] = WeakValueDictionary()


class ClassReference:
    """Holds the class `cls`, which is pickled by value if it is local or belongs to `__main__`."""

    def __init__(self, cls: type) -> None:
        self.cls = cls

    def __reduce__(self) -> tuple[Any, ...]:
        payload = cloudpickle.dumps(self.cls)
        _CLASSES_BY_PICKLE[payload] = self.cls
        return _load_reference, (payload,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def create_instance(reference: ClassReference) -> Any:
    """Create an instance of the class in `reference` without calling its constructor."""
    return object.__new__(reference.cls)


def _load_reference(payload: bytes) -> ClassReference:
    """Return a reference to the class that `payload` is the cloudpickle of."""
    cls = _CLASSES_BY_PICKLE.get(payload) or cloudpickle.loads(payload)
    _CLASSES_BY_PICKLE[payload] = cls
    return ClassReference(cls)
