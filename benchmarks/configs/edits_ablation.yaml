# Figure 4 of the EDITS paper: each module alone.
seeds: 5
standardize: true
datasets:
  german:
  credit: {edges: rebuilt, prepare: min_max}
  biased_attributes:
  biased_structure:
transforms:
  none:
  attribute: {name: edits, structure: false}
  structure: {name: edits, attribute: null}
  both: edits
models:
  gcn: {hidden_channels: 16}
