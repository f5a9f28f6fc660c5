"""The snippets of docs/frameworks/recipes.md, beside the same training without gradclip."""

import json
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from stable_baselines3 import PPO
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

import gradclip
from doc_snippets import python_under


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CI", "1")  # TRL then sends no telemetry.


def run_recipe(heading, **names):
    exec(python_under("frameworks/recipes.md", heading), names)
    return names


def logged(key):
    return [json.loads(line)[key] for line in Path("steps.jsonl").read_text().splitlines()]


def sft_inputs():
    torch.manual_seed(0)
    words = Tokenizer(models.BPE({"end": 0}, []))
    sizes = {"vocab_size": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return {
        "model": GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)),
        "tokenizer": PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end"),
        "dataset": Dataset.from_dict({"input_ids": torch.randint(1, 16, (24, 6)).tolist()}),
        "settings": SFTConfig(
            "output",
            num_train_epochs=1,
            optim="sgd",
            learning_rate=0.5,
            max_grad_norm=0.1,
            logging_steps=1,
            bf16=False,
            use_cpu=True,
            save_strategy="no",
        ),
    }


def test_trl():
    ours = run_recipe("TRL", **sft_inputs())["model"]
    model, tokenizer, dataset, settings = sft_inputs().values()
    stock = SFTTrainer(model, settings, train_dataset=dataset, processing_class=tokenizer)
    stock.train()
    torch.testing.assert_close(ours.state_dict(), model.state_dict())
    norms = [entry["grad_norm"] for entry in stock.state.log_history if "loss" in entry]
    assert logged("grad_norm") == pytest.approx(norms, rel=1e-5)
    assert logged("clipped") == [True] * 3


def test_stable_baselines3():
    agent = run_recipe("stable-baselines3")["agent"]
    stock = PPO("MlpPolicy", "CartPole-v1", n_steps=64, max_grad_norm=0.5, seed=0).learn(128)
    # ZClip's warm-up clips to its cap.
    torch.testing.assert_close(agent.policy.state_dict(), stock.policy.state_dict())
    assert len(logged("grad_norm")) == 20 and min(logged("grad_norm")) > 0.5

    resumed = PPO("MlpPolicy", "CartPole-v1", n_steps=64, max_grad_norm=float("inf"))
    handle = gradclip.attach(resumed.policy.optimizer, rule="zclip(max_norm=0.5)")
    resumed.set_parameters("agent.zip")
    assert handle.state_dict() == agent.policy.optimizer.state_dict()["gradclip"]
    resumed.learn(64)
    assert handle.report.step == 30


def test_muon_with_adamw():
    torch.manual_seed(0)
    ours = run_recipe("Muon with AdamW")["model"]
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    matrix, *others = model.parameters()
    optimizers, norms = [torch.optim.Muon([matrix]), torch.optim.AdamW(others)], []
    for batch in torch.randn(5, 32, 8):
        model(batch).square().sum().backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
    torch.testing.assert_close(ours.state_dict(), model.state_dict())
    assert logged("grad_norm") == pytest.approx(norms, rel=1e-5) and min(norms) > 1
