raise ModuleNotFoundError("a plain install has no jax", name="jax")
