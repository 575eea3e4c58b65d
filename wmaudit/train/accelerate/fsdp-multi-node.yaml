# As fsdp.yaml, on several nodes that share the run folder. Run the command on each, adding --machine_rank and
# --main_process_ip; --num_processes counts the GPUs of all nodes.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 2
num_processes: 16
main_process_port: 29500
same_network: true
mixed_precision: "no"  # The recipe's `precision` decides.
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
  fsdp_cpu_ram_efficient_loading: false
