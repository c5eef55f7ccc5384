import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_fairhet.core.edges import pair_nodes
from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.edges.propagation import Propagation, score_pairs


def random_graph(seed, n=9):
    """Directed and weighted, with repeated edges and no self-loops, and its dense matrix."""
    torch.manual_seed(seed)
    edge_index = torch.randint(n, (2, 25))
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    weight = torch.rand(edge_index.size(1)).double()
    dense = torch.eye(n).double().index_put_(tuple(edge_index.flip(0)), weight, accumulate=True)
    return EditableGraph(edge_index, n, weight, 0.7, torch.double), dense


@given(st.integers(0, 999), st.booleans(), st.sampled_from([1.0, 0.3]), st.integers(1, 3))
def test_scores_are_the_gradient_of_autograd(seed, normalize, alpha, count):
    graph, dense = random_graph(seed)
    z, *pulls = torch.randn(count + 1, 9, 4).double()
    dense.requires_grad_()
    scale = dense.sum(1, keepdim=True) ** (-0.5 if normalize else 0)
    hop, loss = z, 0
    for pull in pulls:
        hop = alpha * (scale * dense * scale.T) @ hop + (1 - alpha) * hop
        loss += (hop * pull).sum()
    loss.backward()

    propagation = Propagation(graph, normalize, alpha)
    hops = propagation.hops(z, count)
    torch.testing.assert_close(hops[-1], hop.detach())
    candidates = [
        graph.linked_pairs(torch.arange(len(graph.keys))),
        graph.sample_pairs(torch.Generator().manual_seed(seed)),
    ]
    scores = score_pairs(propagation.backward(hops, reversed(pulls)), candidates)
    for pairs, (forward, backward) in zip(candidates, scores, strict=True):
        row, col = pairs.pattern.row, pairs.pattern.col
        torch.testing.assert_close(forward, dense.grad[row, col] * pairs.forward)
        torch.testing.assert_close(backward, dense.grad[col, row] * pairs.backward)


@pytest.mark.parametrize("seed", range(3))
def test_flips_match_a_dense_matrix(seed):
    graph, dense = random_graph(seed)
    keys = torch.arange(81).view(9, 9).triu(1).unique()
    added, removed = keys[graph.can_add(keys)][:3], torch.tensor([0, 4, 5])
    for pairs, value in ((added, 0.7), (graph.keys[removed], 0)):
        low, high = pair_nodes(pairs, 9)
        dense[low, high] = dense[high, low] = value
    flipped = graph.flip(removed[:1], added[:2]).flip(removed[1:], added[2:])
    eye = torch.eye(9).double()
    torch.testing.assert_close(flipped.multiply(eye), dense)
    torch.testing.assert_close(flipped.multiply(eye, transpose=True), dense.T)
    torch.testing.assert_close(flipped.degree, dense.sum(1))
    assert not flipped.can_add(added).any()
