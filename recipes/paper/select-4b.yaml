# select-32b.yaml with a smaller student. The paper does not name its 4B model, so this one is our choice.
extends: select-32b.yaml

train:
  model: Qwen/Qwen3-4B

output_dir: out/paper/select-4b
