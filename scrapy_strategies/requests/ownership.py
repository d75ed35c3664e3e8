"""Whether an object can be taken apart and built again without anybody noticing."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from sys import getrefcount
from types import MemberDescriptorType
from typing import Any
from weakref import getweakrefs, ref

from scrapy import Request
from scrapy.utils.trackref import object_ref

from scrapy_strategies.compat.packing import own_weakref_callbacks

#: What ``map(getrefcount, container)`` gives for an object that only the container refers to.
#: Always count through ``map``: the count of a local variable depends on the Python version, on
#: the bytecode around it and on debuggers.
ONE_OWNER = next(map(getrefcount, [object()]))
#: The same, for an object that has also been copied to a list or tuple in order to be read.
ONE_OWNER_AND_COPY = ONE_OWNER + 1


def have_one_owner(objects: Iterable[object], copies: int) -> bool:
    """Whether each object has one owner, apart from the caller's *copies* of the reference."""
    return max(map(getrefcount, objects), default=0) <= ONE_OWNER + copies


class Layout:
    """Where the instances of a class keep their attributes, leaving out those of Request."""

    def __init__(self, cls: type) -> None:
        self.cls: Any = cls
        new: object = cls.__new__
        # Any other __new__ runs the class's code, or belongs to a built-in type with hidden state.
        self._is_plain = new in (object.__new__, object_ref.__new__) and not hasattr(cls, "__del__")
        self._has_dict = bool(cls.__dictoffset__)
        self._slots = [
            member
            for base in cls.__mro__
            if base not in Request.__mro__
            for member in vars(base).values()
            if type(member) is MemberDescriptorType and member.__objclass__ is base
        ]
        self._scrapys_callbacks = own_weakref_callbacks(cls)

    def can_rebuild(self, instances: list[Any]) -> bool:
        """Whether the class allows it, all slots are set, and only Scrapy has weak references."""
        if not self._is_plain:
            return False
        for reference in chain.from_iterable(map(getweakrefs, instances)):
            if type(reference) is not ref or reference.__callback__ not in self._scrapys_callbacks:
                return False
        try:
            for slot in self._slots:
                for instance in instances:
                    slot.__get__(instance)
        except AttributeError:
            return False
        return True

    def read(self, instance: object) -> list[Any]:
        """Return the slots' values and the ``__dict__``."""
        values = [slot.__get__(instance) for slot in self._slots]
        if self._has_dict:
            values.append(object.__getattribute__(instance, "__dict__"))
        return values

    def write(self, instance: object, values: list[Any]) -> None:
        """Set what ``read`` returned, without running any code of the class."""
        for slot, value in zip(self._slots, values, strict=False):
            slot.__set__(instance, value)
        if self._has_dict:
            object.__setattr__(instance, "__dict__", values[-1])


layout_of: Callable[[type], Layout] = lru_cache(maxsize=1024)(Layout)
