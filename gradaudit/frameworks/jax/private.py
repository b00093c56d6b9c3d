"""The names in JAX that are not public. Look here first when an upgrade breaks something."""

from gradaudit.frameworks.interface.releases import private_names

__getattr__ = private_names(
    "jax",
    # Making arrays cheaply.
    batched_device_put="jax._src.interpreters.pxla:batched_device_put",
    # Watching a step.
    tree_util="jax._src.tree_util",
)
