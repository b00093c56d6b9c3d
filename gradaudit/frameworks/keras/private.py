"""The names in Keras that are not public. Look here first when an upgrade breaks something."""

from gradaudit.frameworks.interface.releases import private_names

__getattr__ = private_names(
    "keras",
    # Whether the calling layer is training.
    global_attribute="keras.src.backend.common.global_state:get_global_attribute",
    # Whether a call has values, and whether its weights are the layers' own.
    in_symbolic_scope="keras.src.backend.common.symbolic_scope:in_symbolic_scope",
    in_stateless_scope="keras.src.backend.common.stateless_scope:in_stateless_scope",
)
