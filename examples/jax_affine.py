"""A jax.custom_vjp over a pytree of parameters: gradaudit run examples/jax_affine.py"""

import jax
import jax.numpy as jnp

import gradaudit


@jax.custom_vjp
def tanh_affine(params, x):
    return jnp.tanh(x @ params["w"] + params["b"])


def forward(params, x):
    y = tanh_affine(params, x)
    return y, (params["w"], x, y)


def backward(saved, dy):
    w, x, y = saved
    dz = dy * (1 - y * y)
    return {"w": x.T @ dz, "b": dz.sum(0)}, dz @ w.T


tanh_affine.defvjp(forward, backward)


@gradaudit.op(tanh_affine)
def affine(draw):
    rows, inputs, outputs = (draw.int(name, 1, 3) for name in ("rows", "inputs", "outputs"))
    params = {"w": draw.tensor("w", (inputs, outputs)), "b": draw.tensor("b", (outputs,))}
    return gradaudit.Args(params, draw.tensor("x", (rows, inputs)))
