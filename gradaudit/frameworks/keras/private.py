"""The names in Keras that are not public. Look here first when an upgrade breaks something."""

from gradaudit.frameworks.interface.releases import private_names

__getattr__ = private_names(
    "keras",
    # Whether the calling layer is training.
    global_attribute="keras.src.backend.common.global_state:get_global_attribute",
)
