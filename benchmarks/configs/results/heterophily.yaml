# GNFBC against its backbones on published splits, with no search.
# It takes about 3 minutes of one core.
seeds: 5
datasets:
  texas: &small {split: published, seeds: 10, prepare: to_undirected}
  cornell: *small
  chameleon_filtered: {split: published}
  cora: {split: published, seeds: 3}
models:
  mlp:
  gcn:
  gnfbc_gcn: {name: gnfbc, backbone: gcn}
  sage:
  gnfbc_sage: gnfbc
  paper: {name: gnfbc, variant: paper}
