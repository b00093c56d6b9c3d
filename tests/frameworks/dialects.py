"""The same few functions in each framework, for the contract tests."""

import importlib
import random

import numpy as np

from tests import helpers


class TensorFlow:
    name = "tensorflow"

    def __init__(self):
        self.tf = importlib.import_module("tensorflow")
        self.sin, self.cos, self.relu = self.tf.sin, self.tf.cos, self.tf.nn.relu
        self.stop, self.take, self.tensor = self.tf.stop_gradient, self.tf.gather, self.tf.constant
        self.conj, self.with_backward = self.tf.math.conj, helpers.with_backward
        self.cast, self.round, self.clip, self.tanh = self.tf.cast, self.tf.round, self.tf.clip_by_value, self.tf.tanh
        self.transpose, self.largest = self.tf.transpose, lambda x: self.tf.reduce_max(abs(x))

    def dropout(self, x):
        return self.tf.nn.dropout(x, 0.5)

    def scale(self, x, factor):
        return helpers.times(factor)(x)

    def seed(self):
        self.tf.random.set_seed(7)

    def state(self):
        return self.tf.random.uniform([]).numpy(), self.tf.config.experimental.tensor_float_32_execution_enabled()


class Torch:
    name = "torch"

    def __init__(self):
        self.torch = torch = importlib.import_module("torch")
        self.sin, self.cos, self.relu, self.conj = torch.sin, torch.cos, torch.relu, torch.conj
        self.stop, self.tensor = torch.Tensor.detach, torch.tensor
        self.round, self.clip, self.tanh = torch.round, torch.clamp, torch.tanh
        self.transpose, self.largest = torch.t, lambda x: abs(x).max()

    def cast(self, x, dtype):
        return x.to(getattr(self.torch, dtype) if isinstance(dtype, str) else dtype)

    def take(self, x, indices):
        return x[indices]

    def with_backward(self, forward, backward):
        class Function(self.torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return forward(x)

            @staticmethod
            def backward(ctx, dy):
                return backward(*ctx.saved_tensors, dy)

        return Function.apply

    def dropout(self, x):
        return self.torch.nn.functional.dropout(x, 0.5)

    def scale(self, x, factor):
        return (x.double() * factor).to(x.dtype)

    def seed(self):
        self.torch.manual_seed(7)

    def state(self):
        return self.torch.rand(()).item(), self.torch.is_grad_enabled(), self.torch.get_default_dtype()


class Jax:
    name = "jax"

    def __init__(self):
        self.jax = jax = importlib.import_module("jax")
        self.sin, self.cos, self.relu = jax.numpy.sin, jax.numpy.cos, jax.nn.relu
        self.stop, self.tensor = jax.lax.stop_gradient, jax.numpy.asarray
        self.round, self.clip, self.tanh = jax.numpy.round, jax.numpy.clip, jax.numpy.tanh
        self.transpose, self.largest = jax.numpy.transpose, lambda x: abs(x).max()

    def cast(self, x, dtype):
        return x.astype(dtype)

    def conj(self, x):
        """What a right backward pass does to f': in JAX, nothing."""
        return x

    def take(self, x, indices):
        return x[indices]

    def with_backward(self, forward, backward):
        function = self.jax.custom_vjp(lambda x: forward(x))
        function.defvjp(lambda x: (forward(x), x), lambda x, dy: (backward(x, dy),))
        return function

    def dropout(self, x):
        return 2 * x * self.jax.random.bernoulli(self.jax.random.key(random.getrandbits(30)), 0.5, x.shape)

    def scale(self, x, factor):
        return (x.astype(np.promote_types(x.dtype, "float32")) * factor).astype(x.dtype)

    def seed(self):
        pass

    def state(self):
        return self.jax.config.jax_enable_x64, self.jax.config.jax_default_matmul_precision
