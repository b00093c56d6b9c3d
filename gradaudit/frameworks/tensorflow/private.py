"""The names in TensorFlow that are not public. Look here first when an upgrade breaks something."""

from gradaudit.frameworks.interface.releases import private_names

__getattr__ = private_names(
    "tensorflow",
    # Restoring the global seed, and reading the enclosing device scope.
    eager_context="tensorflow.python.eager.context:context",
    uses_onednn="tensorflow.python.util._pywrap_util_port:IsMklEnabled",
    # Making tensors and reading a tape cheaply.
    EagerTensor="tensorflow.python.framework.ops:EagerTensor",
    tape_gradient="tensorflow.python.eager.imperative_grad:imperative_grad",
    # Finding the global generator, if there is one.
    stateful_random_ops="tensorflow.python.ops.stateful_random_ops",
    # Tying a plain variable to the tensor that it was assigned.
    record_operation="tensorflow.python.eager.record:record_operation",
    GRADIENT_REGISTRY="tensorflow.python.framework.ops:_gradient_registry._registry",
    # Watching a step or a call, and giving a layer other weights.
    could_possibly_record="tensorflow.python.eager.record:could_possibly_record",
    op_callbacks="tensorflow.python.framework.op_callbacks",
    op_def_registry="tensorflow.python.framework.op_def_registry",
    gen_array_ops="tensorflow.python.ops.gen_array_ops",
    EagerTensorBase="tensorflow.python.framework.ops:_EagerTensorBase",
    ResourceVariable="tensorflow.python.ops.resource_variable_ops:ResourceVariable",
    pywrap_tfe="tensorflow.python.pywrap_tfe",
    custom_gradient="tensorflow.python.ops.custom_gradient",
    apply_custom_gradient="tensorflow.python.ops.custom_gradient:_eager_mode_decorator",
)
