# Regression on nodes.
out_dir: results
tensorboard_agg: false
dataset:
  format: fairhet
  name: chameleon_traffic
  task_type: regression
  dir: data
model:
  loss_fun: mse
gnn:
  layer_type: gnfbc_sageconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
  l2norm: false
optim:
  max_epoch: 100
