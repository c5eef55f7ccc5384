"""Datasets, transforms, models and GraphGym's parts by name, read from entry points."""

import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points

from pyg_fairhet.core.names import did_you_mean, fold


class Registry(Mapping[str, Callable]):
    """What the installed packages list under the entry point ``groups``.

    An entry point names one member, or a mapping of names to members. One that fails to load, or
    whose name is taken, is left out with a warning. Looking up one of our own names imports no
    other package.
    """

    def __init__(self, kind: str, *groups: str) -> None:
        self.kind, self.groups = kind, groups
        self._members: dict[str, Callable] = {}

    def resolve(self, name: str) -> str:
        """The registered name that ``name`` means, whatever its letter case and hyphens."""
        for known in self._names():
            if fold(known) == fold(name):
                return known
        hint = did_you_mean(name, self)
        raise ValueError(f"Unknown {self.kind} {name!r}.{hint} Valid names: {', '.join(self)}")

    def find(self, name: str) -> Callable:
        """The member called ``name``, or the object at ``"module:attribute"``."""
        if ":" not in name:
            return self[self.resolve(name)]
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"The {self.kind} {name!r} cannot be imported: {error}") from error

    def __getitem__(self, name: str) -> Callable:
        if name not in self._names():
            raise KeyError(name)
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(set(self._names())))

    def __len__(self) -> int:
        return len(set(self._names()))

    @cached_property
    def _unread(self) -> list[EntryPoint]:
        points = [point for group in self.groups for point in entry_points(group=group)]
        # Ours come first, so that installing another package never changes what a name means.
        return sorted(points, key=lambda point: not point.module.startswith("pyg_fairhet."))

    def _names(self) -> Iterator[str]:
        """The members' names, with repeats. Entry points are loaded as the caller reads on."""
        yield from list(self._members)
        for point in list(self._unread):
            # A plugin that imports us is asked later, when its members exist.
            spec = getattr(sys.modules.get(point.module), "__spec__", None)
            if point in self._unread and not getattr(spec, "_initializing", False):
                self._unread.remove(point)
                self._load(point)
            yield from list(self._members)

    def _load(self, point: EntryPoint) -> None:
        try:
            loaded = point.load()
            found = loaded if isinstance(loaded, Mapping) else {point.name: loaded}
            for name, member in found.items():
                if self._members.setdefault(name, member) is not member:
                    raise KeyError(f"the name {name!r} is taken")
        except Exception as error:  # One broken package must not stop every experiment.
            message = f"The {self.kind} {point.name!r} ({point.value}) is left out: {error!r}"
            warnings.warn(message, stacklevel=2)


def accepted(make: Callable, **offered: object) -> dict[str, object]:
    """Those of the ``offered`` arguments that ``make`` names in its signature."""
    names = inspect.signature(make).parameters
    return {name: value for name, value in offered.items() if name in names}


DATASETS = Registry("dataset", "pyg_fairhet.dataset", "pyg_fairhet.graphgym.dataset")
MODELS = Registry("model", "pyg_fairhet.model")
TRANSFORMS = Registry("transform", "pyg_fairhet.transform", "pyg_fairhet.graphgym.transform")
