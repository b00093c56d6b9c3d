"""JAX's ops, whose names start with `jax.`."""
