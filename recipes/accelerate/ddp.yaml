# A whole copy of the model on each GPU of one machine: for LoRA, and for full fine-tunes of small models.
# For another number of GPUs, pass --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
