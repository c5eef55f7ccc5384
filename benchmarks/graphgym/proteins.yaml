# Several labels for each node.
out_dir: results
tensorboard_agg: false
dataset:
  format: OGB
  name: ogbn-proteins
  dir: data
gnn:
  layer_type: gnfbc_gcnconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
optim:
  max_epoch: 100
