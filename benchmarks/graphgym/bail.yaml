# EDITS and GNFBC together, with fairness metrics, logged to MLflow.
out_dir: results
tensorboard_agg: false
dataset:
  format: fairhet
  name: bail
  dir: data
fairhet:
  transform: edits+standardize
  experiment: graphgym
gnn:
  layer_type: gnfbc_sageconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
  batchnorm: false
optim:
  max_epoch: 100
