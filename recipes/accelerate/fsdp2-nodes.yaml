# FSDP2 over several machines that share output_dir. On each, pass --machine_rank and the first one's
# --main_process_ip, as scripts/train.slurm does. num_processes counts the GPUs of all machines.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # Only the first process reads the weights. Eight float32 copies of a 32B model would take 1 TB of RAM.
  fsdp_cpu_ram_efficient_loading: true
  # For checkpoints, which each process then writes its part of. The finished model is always saved whole.
  fsdp_state_dict_type: SHARDED_STATE_DICT
