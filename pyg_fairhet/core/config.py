"""Config files: YAML as people write it, checked by pydantic, with errors that name the key."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from pyg_fairhet.core.names import did_you_mean


class _Loader(yaml.SafeLoader):
    """Keys are text as typed, and may not repeat: YAML would drop the first of two in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def read_yaml(source: Path | str) -> Any:
    """The content of a YAML file, or of a string of YAML.

    Example:
        >>> read_yaml("{lr: 1e-3, 1: one}")
        {'lr': 0.001, '1': 'one'}
    """
    try:
        return yaml.load(source.read_bytes() if isinstance(source, Path) else source, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not valid YAML in UTF-8: {error}") from error


class Config(pydantic.BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, values: object, section: str = "") -> Self:
        """Check ``values``, or raise a ``ValueError`` that starts with the first bad key."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in (section, *first["loc"]) if part != "")
            if first["type"] == "value_error":
                problem = str(first["ctx"]["error"])
            elif first["type"] == "missing":
                problem = "this key is required"
            elif first["type"] in ("dict_type", "model_type"):
                problem = f"expected lines of the form 'key: value', got {first['input']!r}"
            else:
                problem = f"{first['msg']}, got {first['input']!r}"
            raise ValueError(f"{key}: {problem}" if key else problem) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: object) -> object:
        if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid":
            check_keys(values, [field.alias or name for name, field in cls.model_fields.items()])
        return values


def check_keys(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse keys that are not ``known``."""
    for key in given:
        if key not in known:
            valid = ", ".join(sorted(known)) or "nothing"
            raise ValueError(f"unknown key {key!r}.{did_you_mean(key, known)} Valid here: {valid}")


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Name ``key`` as the cause of a bad setting that only shows when the block uses it."""
    try:
        yield
    except (ValueError, TypeError, ImportError) as error:
        raise ValueError(f"{key}: {error}") from error
