"""Keeping a model's output in the units of its targets."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.models.basic_gnn import BasicGNN


def scale_output(model: Module, mean: Tensor, std: Tensor) -> None:
    """Make ``model`` give ``mean + std * output``, so that its layers work near 0 and 1.

    The two are kept as the buffers ``target_mean`` and ``target_std``. A later call replaces them.
    """
    if not hasattr(model, "target_mean"):
        model.register_forward_hook(_to_units)
        if getattr(type(model), "inference", None) is BasicGNN.inference:  # It calls no hook.
            model.inference = partial(_inference, model)  # type: ignore[assignment]
    weight = next(model.parameters())
    model.register_buffer("target_mean", mean.to(weight, copy=True))
    model.register_buffer("target_std", std.to(weight, copy=True))


def restore_scale(model: Module, state: Mapping[str, Tensor], prefix: str = "", *_: object) -> None:
    """Let a new model load the ``state_dict`` of one that ``fit`` trained for regression.

    :class:`GNFBC` does so by itself.

    Args:
        model: The new model. Call its ``load_state_dict`` afterwards.
        state: The ``state_dict``.
        prefix: What comes before the model's own keys in it.
    """
    if f"{prefix}target_mean" in state:
        scale_output(model, state[f"{prefix}target_mean"], state[f"{prefix}target_std"])


def _inference(model: Module, *args: Any, **kwargs: Any) -> Tensor:
    return _to_units(model, args, BasicGNN.inference(model, *args, **kwargs))


def _to_units(model: Any, inputs: object, out: Any) -> Any:
    if isinstance(out, dict):
        return {name: _to_units(model, inputs, value) for name, value in out.items()}
    if out is None:
        return None
    return out * model.target_std.to(out.device) + model.target_mean.to(out.device)
