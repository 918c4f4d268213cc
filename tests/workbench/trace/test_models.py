"""Code that we did not write: tiny models of the transformers library, with random weights."""

import os

import pytest

import opscope
from tests.support.tracing import needs_spy

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
transformers = pytest.importorskip("transformers", reason="these models are those of transformers")
TOKENS = {"vocab_size": 32, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def gpt2():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=8, n_head=2, **TOKENS))
    tokens = torch.randint(32, (2, 5))
    model(tokens, labels=tokens).loss.backward()
    torch.optim.AdamW(model.parameters()).step()
    model.eval().generate(tokens, max_new_tokens=3, do_sample=True)


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).to(memory_format=torch.channels_last)
    model(torch.randn(2, 3, 32, 32)).logits.sum().backward()


def small_whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(
        d_model=8, decoder_start_token_id=1, max_source_positions=4, **sizes, **TOKENS
    )
    return transformers.WhisperForConditionalGeneration(config)


def whisper():
    whole = small_whisper()
    whole.model.encoder(torch.randn(1, 80, 8))


@needs_spy
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("work", "site"),
    [
        (gpt2, ("native_layer_norm_backward", "modeling_gpt2.py", "transformer.h.1.ln_2", "backward")),
        (resnet, ("convolution", "modeling_resnet.py", "resnet.embedder.embedder.convolution", "forward")),
        (whisper, ("addmm", "modeling_whisper.py", "model.encoder.layers.0.fc1", "forward")),
    ],
)
def test_calls_have_lines_in_the_model_and_the_planner_agrees(work, site):
    with opscope.trace() as trace:
        work()
    step = [call for call in trace.calls if not call.traced.is_setup]
    assert site in {(x.op, os.path.basename(x.file), x.module, x.phase) for x in step}
    assert not {"normal_", "uniform_"} & {call.op for call in step}
    planner = trace.to_json()["planner"]
    assert (planner["compared"] > 20, planner["mismatches"]) == (True, [])


def classifying_images():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).to(memory_format=torch.channels_last)
    return model, torch.randn(2, 3, 32, 32), torch.tensor([0, 1])


def transcribing():
    return small_whisper(), torch.randn(1, 80, 8), torch.randint(3, 32, (1, 4))


def continuing_with_gpt2():
    config, tokens = (
        transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, **TOKENS),
        torch.randint(32, (2, 5)),
    )
    return transformers.GPT2LMHeadModel(config), tokens, tokens


def continuing_with_llama():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    config, tokens = (
        transformers.LlamaConfig(num_hidden_layers=1, **sizes, **TOKENS),
        torch.randint(32, (2, 5)),
    )
    return transformers.LlamaForCausalLM(config), tokens, tokens


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("task", "options", "op"),
    [
        (continuing_with_gpt2, {"fused": True}, "_fused_adamw_"),
        (continuing_with_llama, {"foreach": True}, "_foreach_addcdiv_"),
        (classifying_images, {}, "native_batch_norm_backward"),
        (transcribing, {}, "convolution_backward"),
    ],
)
def test_a_training_step_runs_on_the_engine_call_for_call(task, options, op):
    torch.manual_seed(0)
    model, inputs, labels = task()
    with opscope.trace(against="engine") as trace:
        model(inputs, labels=labels).loss.backward()
        torch.optim.AdamW(model.parameters(), **options).step()
    found = trace.to_json()["engine"]
    assert (found["unsupported"], found["mismatches"]) == ([], [])
    assert op in {call.op for call in trace.calls} and found["agreed"] > 0.9 * found["calls"]
