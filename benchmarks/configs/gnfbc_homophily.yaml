# Accuracy against homophily. With five classes, 0.2 is a random graph.
seeds: 5
datasets:
  "0.0": {name: homophily_graph, homophily: 0.0}
  "0.1": {name: homophily_graph, homophily: 0.1}
  "0.2": {name: homophily_graph, homophily: 0.2}
  "0.3": {name: homophily_graph, homophily: 0.3}
  "0.4": {name: homophily_graph, homophily: 0.4}
  "0.6": {name: homophily_graph, homophily: 0.6}
  "0.9": {name: homophily_graph, homophily: 0.9}
models:
  mlp:
  gcn:
  gnfbc_gcn: {name: gnfbc, backbone: gcn}
  sage:
  gnfbc_sage: gnfbc
  paper: {name: gnfbc, variant: paper}
