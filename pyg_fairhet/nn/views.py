"""Changing a module for one call, out of sight of other calls and threads."""

from types import MethodType
from typing import Any

from torch.nn import Module

Changes = dict[Module, dict[str, Any]]


def view(module: Module, changes: Changes, made: list[tuple[Module, Module]] | None = None) -> Any:
    """A stand-in for ``module`` that shares its weights, with other attributes in some submodules.

    Only the submodules in ``changes`` and their ancestors are copied, and shallowly. ``made``
    receives each of them with its copy.
    """
    children = {
        name: None if child is None else view(child, changes, made)
        for name, child in module._modules.items()
    }
    if module not in changes and all(children[name] is module._modules[name] for name in children):
        return module
    copy = object.__new__(type(module))
    for name, value in module.__dict__.items():
        is_own_method = isinstance(value, MethodType) and value.__self__ is module
        copy.__dict__[name] = MethodType(value.__func__, copy) if is_own_method else value
    copy.__dict__.update(changes.get(module, {}), _modules=children)
    if made is not None:
        made.append((module, copy))
    return copy
