# Tables 1 and 2 of the EDITS paper, its rivals, and EDITS together with GNFBC.
seeds: 5
standardize: true
datasets:
  german: {seeds: 10}
  bail: {prepare: min_max}
  credit: {edges: rebuilt, prepare: min_max}
  ucsd34:
transforms:
  none:
  edits:
  reweight: {name: edits, attribute: reweight}
  paper: {name: edits, variant: paper}
  drop_sensitive:
models:
  gcn: &small {hidden_channels: 16}
  sage: *small
  gin: {hidden_channels: 16, transforms: [none, edits, reweight, paper]}
  mlp: &plain {hidden_channels: 16, transforms: [none, edits, reweight]}
  gnfbc_gcn: {<<: *plain, name: gnfbc, backbone: gcn}
  gnfbc_sage: {<<: *plain, name: gnfbc, backbone: sage}
  fairdrop: &rival {hidden_channels: 16, transforms: none}
  fairgnn: *rival
  nifty: *rival
