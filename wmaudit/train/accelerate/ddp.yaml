# A whole model on each GPU of one node: for LoRA or a small model. Change the count with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 8
mixed_precision: "no"  # The recipe's `precision` decides.
