# The two largest graphs of Table 1 of the GNFBC paper, with one trial for each model.
experiment: gnfbc
seeds: 5
datasets: [photo, computers]
fit: {weight_decay: 5e-5}
models:
  mlp:
  pmlp:
  fagcn:
  gcn:
  gnfbc_gcn: {name: gnfbc, backbone: gcn}
  sage: {norm: batch_norm}  # Without it, training often stalls on these graphs.
  gnfbc_sage: gnfbc
  no_feedback_loss: {name: gnfbc, fit: {feedback: 0}}
  paper: {name: gnfbc, variant: paper}
  paper_squared_error: {name: gnfbc, variant: paper, fit: {criterion: squared_error}}
