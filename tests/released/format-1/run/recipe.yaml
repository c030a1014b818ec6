data:
  path: traces.jsonl
  split: null
  name: null
  revision: null
  limit: null
  part: both
  columns: {}
  starts_in_thinking: null
judge:
  engine: transformers
  revision: null
  dtype: float32
  quantization: null
  device: auto
  context: null
  batch_tokens: null
  batch_size: 16
  trust_remote_code: false
  tensor_parallel_size: 1
  engine_args: {}
  base_url: null
  tokenizer: null
  concurrency: 32
  timeout: 300.0
  token_cap: null
  model: tiny
  aspects: null
  method: one_pass
  samples: null
  temperature: 0.7
  max_tokens: 2048
  store: run/scores
train:
  model: tiny
  format: think
  max_length: null
  overlong: error
  global_batch_size: 2
  per_device_train_batch_size: 1
  learning_rate: 2e-05
  num_train_epochs: 3.0
  max_steps: 2
  lora: null
  held_out:
    path: traces.jsonl
    split: null
    name: null
    revision: null
    limit: null
    part: both
    columns: {}
    starts_in_thinking: null
evaluate:
  engine: transformers
  revision: null
  dtype: float32
  quantization: null
  device: auto
  context: null
  batch_tokens: null
  batch_size: 16
  trust_remote_code: false
  tensor_parallel_size: 1
  engine_args: {}
  base_url: null
  tokenizer: null
  concurrency: 32
  timeout: 300.0
  token_cap: null
  model: null
  benchmarks:
  - questions.jsonl
  outputs: []
  limit: null
  samples: 1
  temperature: 0.0
  top_p: 1.0
  max_tokens: 6
  system_prompt: null
  guidance: null
  thinking: null
  thinking_budget: null
  waits: 0
  thinking_format: null
  case: true
  part: both
  judge:
    engine: transformers
    revision: null
    dtype: float32
    quantization: null
    device: auto
    context: null
    batch_tokens: null
    batch_size: 16
    trust_remote_code: false
    tensor_parallel_size: 1
    engine_args: {}
    base_url: null
    tokenizer: null
    concurrency: 32
    timeout: 300.0
    token_cap: null
    model: tiny
    aspects: null
    method: one_pass
    samples: null
    temperature: 0.7
    max_tokens: 2048
    store: run/scores
  frs: null
ray: null
wandb: null
hub: null
report:
  traces: 100
plan:
  time_sample: 0
agreement:
  best_of_n: false
check:
  faults:
  - off_topic
  - repeated
  - swapped
  - missing
  - changed_number
  traces: 100
fit:
  layers: null
  folds: 5
  planted_faults: false
seeds:
- 0
output_dir: run
arms:
  pruned:
    curate:
      strategy: prune
      size: 1000
      threshold: null
      drop_fraction: 0.3
      aspects: null
      order: random
      seed: 0
      lazy: true
      sample: null
      decontaminate: null
      deduplicate: false
      answers: any
      balance: null
      grader: null
      s1: null
  control:
    curate:
      strategy: random_prune
      size: 1000
      threshold: null
      drop_fraction: 0.3
      aspects: null
      order: random
      seed: 0
      lazy: true
      sample: null
      decontaminate: null
      deduplicate: false
      answers: any
      balance: null
      grader: null
      s1: null
