"""Optional dependencies."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    """Raise an error that names the ``extra`` to install, unless all ``modules`` are there."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"This needs {module}, which comes with the {extra!r} extra: in a checkout of "
                f'pyg-fairhet, run pip install ".[{extra}]"',
                name=module,
            )
