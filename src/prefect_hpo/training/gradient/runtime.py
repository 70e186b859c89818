"""JAX, set up for a worker. The other modules import it from here."""

import os

# XLA ignores the limit that the pool sets for every other library.
if "OMP_NUM_THREADS" in os.environ:
    os.environ.setdefault("PJRT_NPROC", os.environ["OMP_NUM_THREADS"])

import jax
import jax.numpy as jnp
import optax

# Single precision loses a hypergradient to the conditioning of the Hessian.
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

__all__ = ["jax", "jnp", "optax"]
