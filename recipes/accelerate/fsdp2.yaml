# Weights, gradients and optimiser state split over the GPUs of one machine.
# For another number of GPUs, pass --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # Only the first process reads the weights. Eight float32 copies of a 32B model would take 1 TB of RAM.
  fsdp_cpu_ram_efficient_loading: true
  # For checkpoints, which each process then writes its part of. The finished model is always saved whole.
  fsdp_state_dict_type: SHARDED_STATE_DICT
