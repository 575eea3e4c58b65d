# One GPU. With LoRA a 7B model fits.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
mixed_precision: "no"  # The recipe's `precision` decides.
