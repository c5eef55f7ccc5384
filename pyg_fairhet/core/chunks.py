"""Slices of a matrix that keep the temporaries of a pass over it small."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_fairhet.core.sparse import to_scipy

# The most values in a chunk, and the number that stays in a processor's cache.
CHUNK_SIZE, CACHE_SIZE = 2**24, 2**20
# Narrower slices of a matrix are slow to read.
_LEAST_WIDTH = 64


def chunk_width(num_rows: int, on_cpu: bool) -> int:
    """How many columns of ``num_rows`` values to work on at once."""
    most = max(CHUNK_SIZE // num_rows, 1)
    return min(max(CACHE_SIZE // num_rows, _LEAST_WIDTH), most) if on_cpu else most


def column_chunks(matrix: Tensor) -> Iterator[Tensor]:
    """Views of whole columns. Those of a sparse matrix are dense copies, made one at a time."""
    width = chunk_width(len(matrix), matrix.is_cpu)
    if not matrix.is_sparse:
        yield from matrix.split(width, dim=1)
        return
    columns = to_scipy(matrix).tocsc()
    for start in range(0, matrix.size(1), width):
        yield torch.from_numpy(columns[:, start : start + width].toarray("C")).to(matrix.device)


def row_chunks(*matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views of the same rows of each matrix, sized for the first. Sparse ones give dense copies."""
    width = max(matrices[0].shape[1:].numel(), 1)
    rows = max((CACHE_SIZE if matrices[0].is_cpu else CHUNK_SIZE) // width, 1)
    return zip(*(_split_rows(matrix, rows) for matrix in matrices), strict=True)


def _split_rows(matrix: Tensor, size: int) -> Iterator[Tensor]:
    if not matrix.is_sparse:
        yield from matrix.split(size) if len(matrix) > size else [matrix]
        return
    rows = to_scipy(matrix)
    for start in range(0, len(matrix), size):
        yield torch.from_numpy(rows[start : start + size].toarray()).to(matrix.device)


def compress(mask: Tensor, *vectors: Tensor) -> list[Tensor]:
    """``vector[mask]`` for each of ``vectors``, several times as fast on long ones."""
    places = mask.nonzero()[:, 0]
    return [vector.index_select(0, places) for vector in vectors]
