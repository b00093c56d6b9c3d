"""What waiting for a later step costs: python benchmarks/waiting.py

It needs transformers. Each figure is the time of a training step under `gradaudit locate`, over that of a plain one.
"""

import statistics
import subprocess
import sys
import time

STEPS, ROUNDS = 150, 3


def train() -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.set_num_threads(1)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=256, **sizes))
    optimiser, times = torch.optim.AdamW(model.parameters()), []
    for ids in torch.randint(256, (STEPS, 2, 32)):
        start = time.process_time()
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
        times.append(time.process_time() - start)
    print(statistics.median(times), flush=True)


def step_time(*launcher: str, then: tuple[str, ...] = ()) -> float:
    command = [sys.executable, *launcher, __file__, *then, "train"]
    return float(subprocess.run(command, capture_output=True, text=True).stdout.split()[0])


if __name__ == "__main__" and sys.argv[1:] == ["train"]:
    train()
elif __name__ == "__main__":
    ratios: dict[str, list[float]] = {"nonfinite": [], str(STEPS + 1): []}
    for _ in range(ROUNDS):
        plain = step_time()
        for step, found in ratios.items():
            found.append(step_time("-m", "gradaudit", "locate", then=("--step", step, "--")) / plain)
    for step, found in ratios.items():
        print(f"| `--step {step}` | {statistics.median(found):.2f} |")
