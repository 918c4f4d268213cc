"""Real models for `tracing.py` to time. It needs `transformers`, and downloads the weights on first use.

python benchmarks/traced_models.py NAME [--profile]
"""

import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import transformers

Work = Callable[[], Any]


def distilgpt2_generate() -> Work:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = torch.randint(50000, (1, 8))
    return lambda: model.generate(prompt, max_new_tokens=48, min_new_tokens=48, do_sample=False)


def distilgpt2_adamw() -> Work:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimiser, tokens = torch.optim.AdamW(model.parameters()), torch.randint(50000, (2, 64))

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def resnet50() -> Work:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images = torch.randn(4, 3, 224, 224)
    return torch.no_grad()(lambda: model(images))


def whisper_tiny() -> Work:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    features = torch.randn(1, 80, 3000)
    return lambda: model.generate(features, max_new_tokens=48, min_new_tokens=48, language="en")


if __name__ == "__main__":
    torch.manual_seed(0)
    work = globals()[sys.argv[1]]()
    work()  # From a line of its own, so that each call of the timed run is new to the tracer.
    is_profiled = "--profile" in sys.argv
    with (
        torch.profiler.profile(record_shapes=True, with_stack=True)
        if is_profiled
        else nullcontext() as profile
    ):
        start = time.perf_counter()
        work()
        print(f"seconds {time.perf_counter() - start}", file=sys.stderr)
    if profile:
        print(profile.key_averages(group_by_input_shape=True).table(row_limit=10))
