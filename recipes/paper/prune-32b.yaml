# Step-level filtering (Figure 9a of the CaSE paper): s1K-1.1 with and without its failing steps.
extends: s1.yaml

arms:
  untrained:
    data: null
    train: null
  s1k-1.1:
    curate: {strategy: none}
  pruned:
    curate: {strategy: prune}

output_dir: out/paper/prune-32b
