# The three ways to fairness (transport, weights, and a penalty in training) and their rivals.
# It takes about 6 minutes of one core.
seeds: 5
standardize: true
datasets:
  german: {seeds: 10}
  nba:
  compas:
  bail:
transforms:
  none:
  transport: edits
  reweight: {name: edits, attribute: reweight}
models:
  gcn: {hidden_channels: 16}
  gnfbc: {hidden_channels: 16}
  gnfbc_parity: {name: gnfbc, hidden_channels: 16, transforms: none, fit: {fairness: demographic_parity}}
  fairdrop: &rival {hidden_channels: 16, transforms: none}
  fairgnn: *rival
  nifty: *rival
