# Sample-level filtering (Figure 9b of the CaSE paper): three ways to choose 1,000 traces from s1's Gemini pool.
extends: s1.yaml

data:
  path: simplescaling/data_ablation_full59K  # the published pool; the paper speaks of 159,000 rows

arms:
  untrained:
    data: null
    train: null
  s1k:
    data: {path: simplescaling/s1K}
    curate: {strategy: none}
  random-1k:
    curate: {strategy: random, size: 1000}
  case-1k:
    curate: {strategy: select, size: 1000}

output_dir: out/paper/select-32b
