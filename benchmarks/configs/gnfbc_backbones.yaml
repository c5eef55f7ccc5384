# Figure 5 of the GNFBC paper: other backbones, with no search.
seeds: 10
datasets:
  cora: {seeds: 5}
  chameleon_filtered:
  texas: &undirected {prepare: to_undirected}
  cornell: *undirected
models:
  sgc:
  gnfbc_sgc: {name: gnfbc, backbone: sgc}
  gcn:
  gnfbc_gcn: {name: gnfbc, backbone: gcn}
  gat:
  gnfbc_gat: {name: gnfbc, backbone: gat}
