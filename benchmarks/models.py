"""`locate` on models that others wrote: unchanged, and with one fault planted.

    python benchmarks/models.py [TEXT ...]     only the rows with all of these in their names

Needs `pip install transformers`, and downloads distilgpt2 and ResNet-50. Each row runs in a process of its own, so that
its peak memory is its own. The time is given in training steps of the same model, timed in the same process.
PyTorch's models run on a GPU where there is one.
"""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import gradaudit


def torch_step(model, batch, is_mixed):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch = {name: tensor.to(device) for name, tensor in batch.items()}

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=is_mixed):
            return model(**batch).loss

    def train():
        (loss := step()).backward()
        model.zero_grad()
        loss.item()  # which waits for a GPU

    model.to(device).train()
    return step, train


def llama(is_mixed, is_faulty):
    """The fault: a fused RMSNorm whose backward pass has 90% of its second term."""
    import torch
    import transformers

    class FusedNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            inverse = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            return inverse * (dy - 0.9 * x * inverse**2 * (dy * x).mean(-1, keepdim=True))

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, pad_token_id=0, **sizes))
    if is_faulty:
        norm = model.model.layers[2].input_layernorm
        norm.forward = lambda x: norm.weight * FusedNorm.apply(x)
    ids = torch.randint(256, (2, 32))
    return *torch_step(model, {"input_ids": ids, "labels": ids}, is_mixed), "model.layers.2.input_layernorm: FusedNorm"


def distilgpt2(is_mixed, is_faulty):
    """The fault: a GELU whose gate is detached."""
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    if is_faulty:
        model.transformer.h[3].mlp.act.forward = lambda x: x * torch.sigmoid(1.702 * x).detach()
    ids = torch.randint(50257, (1, 32))
    return *torch_step(model, {"input_ids": ids, "labels": ids}, is_mixed), "transformer.h.3.mlp.act"


def resnet50(is_mixed, is_faulty):
    """The fault: a backward hook that scales one convolution's gradient by 0.99."""
    import torch
    import transformers

    def damp(module, gradients, upstream):
        return (0.99 * gradients[0],)

    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    path = "resnet.encoder.stages.2.layers.1.layer.1.convolution"
    if is_faulty:
        model.get_submodule(path).register_full_backward_hook(damp)
    batch = {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.tensor([3, 700])}
    return *torch_step(model, batch, is_mixed), f"{path}: damp"


def mobilenet(is_mixed, is_faulty):
    """The fault: a ReLU6 whose gradient forgets the upper bound, and leaks below zero."""
    import keras
    import tensorflow as tf

    @tf.custom_gradient
    def relu6(x):
        return tf.nn.relu6(x), lambda dy: tf.where(x > 0, dy, 0.01 * dy)

    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("mixed_bfloat16" if is_mixed else "float32")
    model = keras.applications.MobileNetV2((64, 64, 3), alpha=0.35, weights=None, classes=10)
    if is_faulty:
        model.get_layer("block_7_expand_relu").call = lambda inputs: relu6(inputs)
    images, labels = tf.random.normal((4, 64, 64, 3)), tf.constant([0, 3, 5, 9])

    def step():
        return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, model(images, training=True)))

    def train():
        with tf.GradientTape() as tape:
            loss = step()
        tape.gradient(loss, model.trainable_weights)

    return step, train, "block_7_expand_relu: relu6"


def seconds(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def row(make, is_mixed, is_faulty):
    step, train, planted = make(is_mixed, is_faulty)
    one = statistics.median(seconds(train)[0] for _ in range(7))
    took, report = seconds(partial(gradaudit.locate, step))
    culprits = [culprit.op for culprit in report.culprits]
    is_right = culprits == [planted] if is_faulty else report.verdict == "pass"
    passed = sum(result.verdict == "pass" for result in report.results)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return is_right, (
        f"{report.verdict} {culprits or ''}; {passed} of {len(report.results) + len(report.unaudited)} units pass; "
        f"{took:.0f} s, {took / one:.0f} steps, {memory:.1f} GiB"
    )


if __name__ == "__main__":
    os.environ["USE_HUB_KERNELS"] = "0"  # or transformers may swap a layer for a downloaded kernel
    wrong = 0
    for make, is_mixed, is_faulty in product((llama, distilgpt2, resnet50, mobilenet), (False, True), (False, True)):
        name = f"{make.__name__}, {'bfloat16' if is_mixed else 'float32'}, {'planted' if is_faulty else 'unchanged'}"
        if all(text in name for text in sys.argv[1:]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                is_right, line = pool.submit(row, make, is_mixed, is_faulty).result()
            wrong += not is_right
            print(f"{name}: {line}{'' if is_right else '  WRONG'}", flush=True)
    sys.exit(bool(wrong))
