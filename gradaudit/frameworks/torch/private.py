"""The names in PyTorch that are not public. Look here first when an upgrade breaks something."""

from gradaudit.frameworks.interface.releases import private_names

__getattr__ = private_names(
    "torch",
    # A backward pass without the argument checks of autograd.grad.
    run_backward="torch.autograd.graph:_engine_run_backward",
    # Keeping to the part of the graph that one call built.
    sequence_number="torch.autograd:_get_sequence_nr",
    is_under_functorch="torch._C:_are_functorch_transforms_active",
    # Keeping torch.compile from falling back to eager.
    dynamo_config="torch._dynamo:config",
    # Filling fresh memory, without changing what the compiler does.
    set_deterministic="torch._C:_set_deterministic_algorithms",
    # Reading the default device without using it.
    DeviceContext="torch.utils._device:DeviceContext",
    function_modes="torch.overrides:_get_current_function_mode_stack",
    # Setting both TF32 interfaces, also after disable_global_flags.
    get_fp32_precision="torch._C:_get_fp32_precision_getter",
    set_fp32_precision="torch._C:_set_fp32_precision_setter",
    set_cudnn_tf32="torch._C:_set_cudnn_allow_tf32",
    set_cudnn_benchmark="torch._C:_set_cudnn_benchmark",
    # Watching a step.
    graph_task_id="torch._C:_current_graph_task_id",
    SingleLevelFunction="torch.autograd.function:_SingleLevelFunction",
    OpOverload="torch._ops:OpOverload",
    OpOverloadPacket="torch._ops:OpOverloadPacket",
    CUSTOM_OPS="torch._library.custom_ops:OPDEFS",
    # Comparing compiled code with plain code.
    eval_frame="torch._dynamo.eval_frame",
    inductor_config="torch._inductor.config",
    # Waiting for a gradient that is not finite.
    fx_traceback="torch.fx.traceback",
    functorch_config="torch._functorch.config",
    # Keeping an audit from the other ranks.
    process_groups="torch.distributed.distributed_c10d:_world",
    default_store="torch.distributed.distributed_c10d:_get_default_store",
    register_group="torch._C:_distributed_c10d._register_process_group",
    unregister_group="torch._C:_distributed_c10d._unregister_process_group",
    # Seeing the casts inside a tensor subclass.
    TorchDispatchMode="torch.utils._python_dispatch:TorchDispatchMode",
    # Batching what torch.vmap refuses.
    first_vmap="torch._vmap_internals:_vmap",
)
