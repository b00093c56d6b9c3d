"""`compare` and `check_step` on a model that others wrote: python benchmarks/steps.py [trainer|cost]

Needs `pip install transformers accelerate`. `cost` downloads distilgpt2, and needs Linux and 25 GiB of disk.
"""

import os
import resource
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gradaudit


def train(*words: str) -> None:
    """Hugging Face's Trainer, on rows of different lengths."""
    import torch
    import transformers as hf

    class PerBatch(hf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs).loss / self.args.gradient_accumulation_steps

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    attention = "eager" if "eager" in words else "sdpa"
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=64, attn_implementation=attention, **sizes))
    rows = [torch.randint(1, 64, (length,)) for length in (16, 3, 12, 4, 15, 14, 2, 5)]

    def padded(batch):
        ids = torch.nn.utils.rnn.pad_sequence([row["ids"] for row in batch], batch_first=True)
        return {"input_ids": ids, "attention_mask": ids > 0, "labels": ids.masked_fill(ids == 0, -100)}

    pieces, ranks = 4 if "accumulate" in words else 1, int(os.getenv("WORLD_SIZE", 1))
    how = {"per_device_train_batch_size": 8 // pieces // ranks, "gradient_accumulation_steps": pieces}
    how |= {"gradient_checkpointing": "checkpoint" in words, "ddp_backend": "gloo" if ranks > 1 else None}
    arguments = hf.TrainingArguments("out", report_to=[], use_cpu=True, remove_unused_columns=False, **how)
    kind = PerBatch if "faulty" in words else hf.Trainer
    kind(model, arguments, padded, train_dataset=[{"ids": row} for row in rows]).train()


def gpt2(layers: str, pieces: str = "1") -> None:
    """distilgpt2, or its architecture with more layers. With `pieces` 0, its step goes to `check_step`."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    if layers == "6":
        model = hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", **still)
    else:
        model = hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=int(layers), **still))
    ids, count = torch.randint(50257, (2, 32)), int(pieces) or 1

    def step():
        model.zero_grad()
        for rows in ids.chunk(count):
            (loss := model(rows, labels=rows).loss / count).backward()
        return loss

    if pieces == "0":
        result = gradaudit.check_step(step, model)
        print(f"check_step: {result.verdict}, {result.params['steps']} steps, {result.seconds:.0f} s, {peak():.1f} GiB")
    else:
        optimiser = torch.optim.SGD(model.train().parameters(), 0.1)
        step()
        optimiser.step()


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def command(*words: str, ranks: int = 1) -> str:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *place] * (ranks > 1)
    return shlex.join([sys.executable, *launcher, str(Path(__file__).resolve()), *words])


def compare(*arguments: str) -> int:
    """In this process, so that its peak memory is that of the comparison alone."""
    from gradaudit.cli import app

    return app(["compare", *arguments], standalone_mode=False)


def trainer() -> None:
    compare("--record", "plain", command("train"))
    sound = [command("train", word) for word in ("accumulate", "eager", "checkpoint")] + [command("train", ranks=2)]
    codes = [compare("plain", other) for other in (*sound, command("train", "accumulate", "faulty"))]
    sys.exit(codes != [0, 0, 0, 0, 1])


def cost() -> None:
    for layers in ("6", "110"):
        start, plain = time.perf_counter(), command("gpt2", layers)
        subprocess.run(plain, shell=True, check=True, capture_output=True)
        one, start = time.perf_counter() - start, time.perf_counter()
        code = compare(plain, command("gpt2", layers, "2"), "--format", "csv")
        took = time.perf_counter() - start
        print(f"{layers} layers: exit {code}, {took:.0f} s, {took / one:.1f} launches, {peak():.2f} GiB", flush=True)
    subprocess.run(command("gpt2", "6", "0"), shell=True, check=True)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if sys.argv[1:2] in (["train"], ["gpt2"]):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            globals()[sys.argv[1]]()
