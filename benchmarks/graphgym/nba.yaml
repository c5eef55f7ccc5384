# Link prediction, with scores alike for pairs within and across groups.
out_dir: results
tensorboard_agg: false
dataset:
  format: fairhet
  name: nba
  task: link_pred
  resample_negative: true
  dir: data
fairhet:
  transform: standardize
  fairness: demographic_parity
gnn:
  layer_type: gnfbc_gcnconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
  batchnorm: false
  l2norm: false
optim:
  max_epoch: 100
