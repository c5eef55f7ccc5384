"""Algorithm 1 of the EDITS paper with an N x N matrix, autograd and torch's RMSprop."""

from itertools import combinations

import torch


def dense_paper(x, edge_index, sens, *, alpha, mu1, mu2, mu3, mu4, c, r, z, epochs, hops):
    """The column weights, the weighted and the binary adjacency matrix, and L1 at each epoch."""
    n, m = x.shape
    x, eye = x / x.norm(dim=0), torch.eye(n, dtype=x.dtype)
    original = torch.zeros_like(eye)
    original[edge_index[0], edge_index[1]] = 1
    adj, theta = original.clone().requires_grad_(), torch.ones_like(x[0]).requires_grad_()
    critic = x.new_full((hops + 1, m), 0.01 * c).requires_grad_()
    optimizers = [torch.optim.RMSprop([parameter]) for parameter in (critic, theta, adj)]
    members = [sens == group for group in sens.unique()]

    def l1(critic, theta, adj):
        scale = (adj.sum(1) + 1).rsqrt()[:, None]
        hop = x * theta
        score = hop * critic[0]
        for weights in critic[1:]:
            hop = alpha * scale * (adj @ (scale * hop) + scale * hop) + (1 - alpha) * hop
            score = score + hop * weights
        gaps = torch.stack(
            [score[a].mean(0) - score[b].mean(0) for a, b in combinations(members, 2)]
        )
        return gaps.sum() if len(members) == 2 else gaps.square().sum()  # Eq. 8 or Eq. 15

    def descend(optimizer, loss, rate):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    history = []
    for epoch in range(epochs):
        rate = 3e-3 if epoch < 400 else 1e-3
        loss = l1(critic, theta.detach(), adj.detach())
        history.append(loss.item())
        descend(optimizers[0], -loss, rate)
        critic.data.clamp_(-c, c)
        loss = l1(critic.detach(), theta, adj.detach()) + mu1 * (x * theta - x).square().sum()
        descend(optimizers[1], loss, rate)
        theta.data.sub_(rate * mu2).clamp_(0, 1)
        loss = l1(critic.detach(), theta.detach(), adj) + mu3 * (adj - original).square().sum()
        descend(optimizers[2], loss, rate)
        moved = adj.data.sub_(rate * mu4).clamp_(0, 1).fill_diagonal_(0)
        adj.data = (moved + moved.T) / 2

    theta, adj = theta.detach(), adj.detach()
    theta[theta.argsort(stable=True)[:z]] = 0
    change = adj - original
    flipped = (change > r * change.max()) | (change < r * change.min())
    return theta, adj, (original == 1) ^ flipped, history
