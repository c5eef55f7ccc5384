# Link prediction. The gaps are between pairs within a group and pairs across groups.
# It takes about 1.5 minutes of one core.
seeds: 5
task: link
standardize: true
datasets: nba
transforms: [none, edits]
models:
  gcn: {dropout: 0}
  gnfbc: &gnfbc {name: gnfbc, backbone: gcn, dropout: 0, transforms: none}
  gnfbc_parity: {<<: *gnfbc, fit: {fairness: demographic_parity}}
  fairdrop: {dropout: 0, transforms: none}
