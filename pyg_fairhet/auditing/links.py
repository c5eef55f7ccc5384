"""Who links to whom."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data

from pyg_fairhet.auditing.chance import ALPHA, compare_values
from pyg_fairhet.auditing.figures import Finding, Mixing, Rate
from pyg_fairhet.auditing.sample import Sample
from pyg_fairhet.auditing.wording import amount, both_rates, listed
from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.scaling import standardize
from pyg_fairhet.metrics.energy import dirichlet_energy
from pyg_fairhet.metrics.homophily import assortativity, class_pairs, count_links


def adjacency(data: Data, weighted: bool = False) -> csr_array:
    """The links from each row to each other, less self-loops."""
    source, target = data.edge_index.cpu().numpy()
    weighted = weighted and data.edge_weight is not None
    weight = data.edge_weight.double().cpu().numpy() if weighted else np.ones(len(source))
    kept = source != target
    matrix = csr_array((weight[kept], (source[kept], target[kept])), (len(data.sens),) * 2)
    return matrix if weighted else matrix.sign()


def link_findings(data: Data, sample: Sample) -> list[Finding]:
    """Whether the groups differ in how many links they have, or in where those lead.

    Each direction of one-way links is tested by itself, and so are the links' weights.
    """
    plain = adjacency(data)
    # Each matrix goes by the noun and the verb with which a finding speaks of it.
    views = {("links", "lead to"): plain}
    incoming = {("incoming links", "come from"): plain.T}
    if data.edge_weight is not None:
        views["link weight", "leads to"] = weighted = adjacency(data, weighted=True)
        incoming["incoming link weight", "comes from"] = weighted.T
    views |= {words: matrix for words, matrix in incoming.items() if (matrix != matrix.T).nnz}

    findings, groups, held_out = [], sample.groups, sample.held_out.cpu().numpy()
    targets, device = sample.targets(), groups.index.device
    for (unit, verb), matrix in views.items():
        degree = matrix.sum(1)[:, None]
        values = torch.from_numpy(degree).to(device)[sample.nodes]
        gaps = compare_values(values, groups.take(sample.nodes), ALPHA / len(views))
        for pair, _ in gaps.significant():
            (high, low), names = gaps.means[gaps.ends(pair, 0), 0], gaps.named(pair, 0)
            text = (
                f"The groups differ in their {unit}: a row of “{names[0]}” has {amount(high)} on "
                f"average, and one of “{names[1]}” has {amount(low)}."
            )
            findings.append(gaps.finding("degree", pair, 0, text))

        # The groups at the far end of a held-out row's links, and of others' links to those ends.
        near = matrix @ targets / degree.clip(min=1e-300)
        far = matrix @ (matrix.T @ targets / matrix.sum(0).clip(min=1e-300)[:, None])
        predictions = np.hstack([near[held_out], (far / degree.clip(min=1e-300))[held_out]])
        values = torch.from_numpy(predictions).float().to(device)
        gaps = compare_values(values, groups.take(sample.held_out), ALPHA / len(views))
        direct = list(gaps.significant(range(len(groups))))
        shares = _shares(matrix, groups) if direct else []
        for pair, column in direct or gaps.significant():
            names = gaps.named(pair, column)
            text = f"The groups {listed(names)} are linked to different rows."
            if direct:
                both = both_rates(names, [shares[end][column] for end in gaps.ends(pair, column)])
                text = f"The share of {unit} that {verb} “{groups.labels[column]}” is {both}."
            findings.append(gaps.finding("mixing", pair, column, text))
    return findings


def describe_links(data: Data, groups: Groups) -> Mixing:
    """The number of links, the groups' mixing, homophily, and Dirichlet energy."""
    edge_index, x = data.edge_index, standardize(data.x)
    matrix = adjacency(data, weighted=True)
    shares, flow = _shares(matrix, groups), torch.from_numpy(_between(matrix, groups))
    energy = dirichlet_energy(x, edge_index, data.edge_weight)
    return Mixing(
        count=int(count_links(edge_index, torch.zeros_like(groups.index), 1)) // 2,
        mixing=[[rate.value for rate in row] for row in shares],
        mixing_by_chance=(flow.sum(0) / flow.sum()).tolist(),
        to_own_group=[row[group] for group, row in enumerate(shares)],
        within_groups=float(flow.trace() / flow.sum()),
        group_homophily=_homophily(edge_index, data.sens),
        label_homophily=_homophily(edge_index, data.y),
        dirichlet_energy=float(energy.mean(dtype=torch.double) / x.any(0).sum()),
    )


def _between(matrix: csr_array, groups: Groups) -> np.ndarray:
    """The sum of the links from each group to each."""
    links, index, width = matrix.tocoo(), groups.index.cpu().numpy(), len(groups) + 1
    sums = np.bincount(index[links.row] * width + index[links.col], links.data, width**2)
    return sums.reshape(width, width)[:-1, :-1].astype(float)


def _shares(matrix: csr_array, groups: Groups) -> list[list[Rate]]:
    """Each group's share of links to each. Links are not independent, so there is no interval."""
    flow, counts = _between(matrix, groups), _between(matrix.sign(), groups).astype(int)
    shares = flow / np.where(flow.any(1), flow.sum(1), np.nan)[:, None]
    return [
        [Rate(share, count=count, total=sum(own)) for share, count in zip(row, own, strict=True)]
        for row, own in zip(shares.tolist(), counts.tolist(), strict=True)
    ]


def _homophily(edge_index: Tensor, classes: Tensor | None) -> float:
    if classes is None or len(counts := class_pairs(edge_index, classes)) < 2:
        return math.nan
    return assortativity(counts)
