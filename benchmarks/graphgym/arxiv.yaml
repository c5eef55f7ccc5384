# An OGB dataset, with its own split and Evaluator.
out_dir: results
tensorboard_agg: false
dataset:
  format: OGB
  name: ogbn-arxiv
  dir: data
metric_best: ogb_acc
gnn:
  layer_type: gnfbc_gcnconv
  layers_mp: 3
  layers_post_mp: 1
  dim_inner: 128
  dropout: 0.3
optim:
  max_epoch: 300
  weight_decay: 0.0
