"""Reaching MLflow, and giving up on a store that does not answer."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from pyg_fairhet.core.extras import require

# Three tries take 42 s at most. MLflow's own defaults wait for up to 20 minutes.
_LIMITS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "12"}
_PASSWORD = re.compile(r"://[^/\s]*@")


class StoreError(OSError):
    """The tracking store cannot be reached, read or written."""


def import_mlflow() -> ModuleType:
    """Import MLflow, with its telemetry off unless ``MLFLOW_DISABLE_TELEMETRY`` is set."""
    require("mlflow", "mlflow", "psutil")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


@contextmanager
def store_requests() -> Iterator[None]:
    """Limit the wait for the block's requests, unless the user has, and raise plain errors."""
    unset = _LIMITS.keys() - os.environ.keys()
    os.environ.update({name: _LIMITS[name] for name in unset})
    try:
        yield
    except import_mlflow().MlflowException as error:
        reason = _PASSWORD.sub("://", error.message)
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise ValueError(reason) from error
        raise StoreError(f"The tracking store failed: {reason}") from error
    finally:
        for name in unset:
            os.environ.pop(name, None)
