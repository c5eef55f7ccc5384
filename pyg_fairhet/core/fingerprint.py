"""Hashes of tensor contents, to key caches by."""

import torch
import xxhash
from torch import Tensor

from pyg_fairhet.core.sparse import contents


def fingerprint(*parts: object) -> str:
    """A 128-bit hash of tensors, by shape, type and content, and of other values, by ``repr``."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            for values in contents(part.detach()):
                values = values.cpu().contiguous().as_strided([values.numel()], [1])
                digest.update(values.view(torch.uint8).numpy().data)
        else:
            digest.update(f"{part!r};".encode())
    return digest.hexdigest()


class Snapshot:
    """The contents of tensors. A CPU hashes them sooner than it compares them with copies."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.digest, others = self._split(tensors)
        self.copies = [each.detach().clone() for each in others]
        self.nbytes = sum(each.nbytes for each in others)

    def matches(self, tensors: list[Tensor]) -> bool:
        """Whether ``tensors`` hold what the first ones held."""
        digest, others = self._split(tensors)
        return digest == self.digest and all(map(torch.equal, self.copies, others))

    @staticmethod
    def _split(tensors: list[Tensor]) -> tuple[str, list[Tensor]]:
        forms = [(each.device, each.dtype, each.layout, each.shape) for each in tensors]
        parts = [part for each in tensors if each.is_cpu for part in contents(each)]
        # One that is stored by columns, as from pandas or `.t()`, is hashed as it lies.
        turned = list(map(_by_columns, parts))
        digest = fingerprint(
            forms, turned, *(each.t() if _by_columns(each) else each for each in parts)
        )
        return digest, [part for each in tensors if not each.is_cpu for part in contents(each)]


def _by_columns(values: Tensor) -> bool:
    return values.dim() == 2 and values.stride(0) < values.stride(1)
