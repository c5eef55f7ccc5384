# A short benchmark that needs no download.
datasets:
  synthetic: {name: three_groups, label_bias: 1.0}
transforms: [none, edits]
models: [gcn, gnfbc]
seeds: 5
