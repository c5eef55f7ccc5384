# Table 4 of the EDITS paper: mu1 and mu3 on German.
seeds: 5
standardize: true
datasets: german
transforms:
  none:
  mu1=1e2: &features {name: edits, variant: paper, z: 4, mu1: 1e2, mu3: 1e-1}
  mu1=1e1: {<<: *features, mu1: 1e1}
  mu1=1e0: {<<: *features, mu1: 1e0}
  mu1=1e-1: {<<: *features, mu1: 1e-1}
  mu1=1e-2: {<<: *features, mu1: 1e-2}
  mu1=1e-3: {<<: *features, mu1: 1e-3}
  mu1=1e-4: {<<: *features, mu1: 1e-4}
  mu1=1e-5: {<<: *features, mu1: 1e-5}
  mu3=1e2: &edges {<<: *features, mu1: 1e-3, mu3: 1e2}
  mu3=1e1: {<<: *edges, mu3: 1e1}
  mu3=1e0: {<<: *edges, mu3: 1e0}
  mu3=1e-1: {<<: *edges, mu3: 1e-1}
  mu3=1e-2: {<<: *edges, mu3: 1e-2}
  mu3=1e-3: {<<: *edges, mu3: 1e-3}
  mu3=1e-4: {<<: *edges, mu3: 1e-4}
  mu3=1e-5: {<<: *edges, mu3: 1e-5}
models:
  gcn: {hidden_channels: 16}
