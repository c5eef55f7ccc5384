# A stock config: it has none of our keys, and Planetoid's public split.
out_dir: results
tensorboard_agg: false
dataset:
  format: PyG
  name: Cora
  dir: data/Planetoid
  task: node
  task_type: classification
train:
  sampler: full_batch
model:
  type: gnn
  loss_fun: cross_entropy
gnn:
  layer_type: gcnconv
  layers_pre_mp: 0
  layers_mp: 2
  layers_post_mp: 1
  dim_inner: 16
  stage_type: stack
  batchnorm: false
  act: prelu
  dropout: 0.1
optim:
  optimizer: adam
  base_lr: 0.01
  max_epoch: 200
