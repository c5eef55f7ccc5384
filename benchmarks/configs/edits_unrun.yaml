# The graphs of the EDITS paper on which we have no results.
seeds: 5
standardize: true
datasets:
  credit: {prepare: min_max}
  pokec_z_small:
  pokec_n_small:
  pokec_z:
  pokec_n:
transforms:
  none:
  edits:
  reweight: {name: edits, attribute: reweight}
  paper: {name: edits, variant: paper}
models:
  gcn: &small {hidden_channels: 16}
  sage: *small
  gin: *small
