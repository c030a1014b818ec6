# prune-32b.yaml with a smaller student. The paper does not name its 8B model, so this one is our choice.
extends: prune-32b.yaml

train:
  model: Qwen/Qwen3-8B

output_dir: out/paper/prune-8b
