"""What networks see of each node's neighbours, and how a flipped pair would change it.

GIN takes the neighbours' sum, GraphSAGE their mean, and GCN something in between. So each matrix
here has two halves: the left columns are summed at every hop, and the right ones averaged.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.edges.propagation import Factors, row_dots

# Below this share of the mean, what is left of a node's weights may be rounding error.
LEAST_DEGREE = 1e-6


def views(
    graph: EditableGraph, signals: Tensor, hops: int, transpose: bool = False
) -> list[Tensor]:
    """``signals``, then the sums of its left half and the means of its right at each hop.

    Sums are divided by the mean degree, so that neither depth nor the unit of the weights matters.
    """
    degree = graph.neighbour_weight
    inverse = torch.where(degree > LEAST_DEGREE * graph.unit, graph.unit / degree, 0)[:, None]
    out, half = [signals], signals.size(1) // 2
    for _ in range(hops):
        values = out[-1]
        if transpose:
            values = torch.cat([values[:, :half], values[:, half:] * inverse], 1)
        values = graph.gather(values, transpose).div_(graph.unit)
        if not transpose:
            values[:, half:] *= inverse
        out.append(values)
    return out


def slopes(graph: EditableGraph, sent: Tensor, values: Tensor, gradient: Tensor) -> Factors:
    r"""Turn a loss's ``gradient`` in the ``values`` of one hop into that in the adjacency matrix.

    An edge of weight :math:`w` from :math:`j` to :math:`i` adds :math:`w z_j` to a sum, and
    :math:`w (z_j - v_i) / (d_i + w)` to a mean :math:`v_i`. What is ``sent``, :math:`z`, is taken
    as fixed, which needs no backward pass: the hop before has its own term in the loss.
    """
    if len(gradient) < len(sent):  # Items are in no group.
        gradient = F.pad(gradient, (0, 0, 0, len(sent) - len(gradient)))
    half = sent.size(1) // 2
    of_sums, of_means = gradient.split(half, 1)
    of_sums /= graph.unit
    of_means /= (graph.neighbour_weight + graph.fill).clamp_(min=LEAST_DEGREE * graph.unit)[:, None]
    return Factors(gradient, sent, row_dots(of_means, values[:, half:]))
