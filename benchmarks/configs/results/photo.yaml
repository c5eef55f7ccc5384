# The paper's variant on a larger graph, on the split of Luo, Shi and Wu.
# It takes about 1.5 minutes of one core.
experiment: heterophily
seeds: 2
datasets:
  photo: {split: published}
fit: {weight_decay: 5e-5}
models:
  gcn:
  gnfbc_gcn: {name: gnfbc, backbone: gcn}
  paper: {name: gnfbc, variant: paper}
