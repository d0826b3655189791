"""Read-only attributes, for values that kernels use without validation or that only a constructor reads."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn

_WRITE_GUARD_DOCSTRING = "A setting, which cannot be read or assigned here.\n\n:meta private:"


class ReadOnlyAttributes:
    """A mixin that prevents setting or deleting the attributes named in `_read_only_attributes`.

    A subclass initializes them through `vars(self)`.
    """

    _read_only_attributes: ClassVar[tuple[str, ...]]

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_writable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_writable(name)
        super().__delattr__(name)

    def _check_writable(self, name: str) -> None:
        """Raise AttributeError if the attribute `name` is read-only."""
        if name in self._read_only_attributes:
            raise AttributeError(f"{name} is read-only: create a new {type(self).__name__}")


def protect_settings[T: type](
    names: Iterable[str], remedy: str, stored: Iterable[str] = ()
) -> Callable[[T], T]:
    """Return a class decorator that makes an assignment to a constructor setting raise AttributeError.

    It installs descriptors, so unlike `__setattr__` it does not slow the assignment of other attributes.

    Args:
        names: The settings. A property of the class keeps its getter, and its setter if it has one.
        remedy: What to do instead of the assignment. `{name}` is replaced by the setting's name.
        stored: The settings that the constructor assigns once, and that can be read afterwards.
    """

    def decorate_class(cls: T) -> T:
        for name in names:
            existing = getattr(cls, name, None)
            descriptor = existing if isinstance(existing, property) else property(doc=_WRITE_GUARD_DOCSTRING)
            if descriptor.fset is None:
                descriptor = descriptor.setter(Setting(name, remedy).reject_assignment)
                descriptor.__set_name__(cls, name)  # type: ignore[attr-defined]
                setattr(cls, name, descriptor)
        for name in stored:
            setattr(cls, name, Setting(name, remedy))
        return cls

    return decorate_class


class Setting:
    """A write-once descriptor. It has no `__get__`, so a read goes directly to the instance's `__dict__`."""

    def __init__(self, name: str, remedy: str) -> None:
        self._name = name
        self._remedy = remedy.format(name=name)

    def __set__(self, instance: Any, value: Any) -> None:
        if vars(instance).setdefault(self._name, value) is not value:
            self.reject_assignment(instance, value)

    def reject_assignment(self, instance: Any, value: Any) -> NoReturn:
        """Raise the AttributeError for assigning `value` to this setting of `instance`."""
        raise AttributeError(
            f"cannot assign {self._name}={value!r} to an existing {type(instance).__name__}: {self._remedy}"
        )
