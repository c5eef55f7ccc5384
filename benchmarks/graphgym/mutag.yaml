# Graph classification. The loader draws the split that the dataset lacks.
out_dir: results
tensorboard_agg: false
dataset:
  format: PyG
  name: TU_MUTAG
  task: graph
  transductive: false
  dir: data
train:
  batch_size: 32
gnn:
  layer_type: gnfbc_ginconv
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 64
optim:
  max_epoch: 100
