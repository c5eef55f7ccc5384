# Table 1 of the GNFBC paper, with its ablations. Each model gets two trials.
# "Aware only" is the plain backbone, and "agnostic only" the MLP.
seeds: 5
datasets:
  cora:
  citeseer:
  chameleon: {prepare: reverse}
  squirrel: {prepare: reverse}
  chameleon_filtered: {seeds: 10}
  texas: &small {seeds: 10, prepare: to_undirected}
  cornell: *small
  wisconsin: *small
  washington: *small
models:
  mlp: &decay {search: {weight_decay: [5e-4, 5e-3]}}
  pmlp: *decay
  fagcn: {search: {eps: [0.3, 1.0]}}
  gcn: &gcn {search: {add_self_loops: [true, false]}}
  gnfbc_gcn: {<<: *gcn, name: gnfbc, backbone: gcn}
  sage: &sage {search: {root_weight: [true, false]}}
  gnfbc_sage: {<<: *sage, name: gnfbc}
  no_feedback_loss: {<<: *sage, name: gnfbc, fit: {feedback: 0}}
  paper: {<<: *sage, name: gnfbc, variant: paper}
  paper_squared_error: {<<: *sage, name: gnfbc, variant: paper, fit: {criterion: squared_error}}
