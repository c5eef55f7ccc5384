# GNFBC on a heterophilous graph. For the stock layer, add: gnn.layer_type sageconv
out_dir: results
tensorboard_agg: false
dataset:
  format: fairhet
  name: texas
  dir: data
gnn:
  layer_type: gnfbc_sageconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
  batchnorm: false
  dropout: 0.5
optim:
  base_lr: 0.01
  max_epoch: 100
