# The same on the field's fixed splits, where seeds draw only the weights.
# It takes about 1.5 minutes of one core.
seeds: 5
standardize: true
datasets:
  german: {split: published}
  bail: {split: published, seeds: 3}
transforms:
  none:
  transport: edits
models:
  gcn: &plain {hidden_channels: 16, transforms: none}
  gnfbc: {hidden_channels: 16}
  gnfbc_parity: {<<: *plain, name: gnfbc, fit: {fairness: demographic_parity}}
  fairgnn: *plain
  nifty: *plain
