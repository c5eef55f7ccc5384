# Table 5 of the EDITS paper.
seeds: 5
standardize: true
datasets: three_groups
transforms:
  none:
  edits:
  reweight: {name: edits, attribute: reweight}
  paper: {name: edits, variant: paper}
models:
  gcn: {hidden_channels: 16}
