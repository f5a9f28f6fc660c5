"""The script in docs/parallel.md, on four ranks, beside the unsplit model under torch's clip."""

import json

import pytest
import torch
from torch import nn

from doc_snippets import python_under
from scripts import output_of


def norms_of_the_unsplit_model():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = []
    for data_parallel_rank in range(2):
        torch.manual_seed(data_parallel_rank)
        data.append(torch.randn(8, 2, 32, 16))
    norms = []
    for inputs, targets in torch.cat(data, dim=2):
        nn.functional.mse_loss(model(inputs), targets).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1).item())
        optimizer.step()
        optimizer.zero_grad()
    return norms


def test_fsdp2_with_pipeline_stages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "train.py"
    script.write_text(python_under("parallel.md", "FSDP2 with pipeline stages"))
    output_of(script, ranks=4, CUDA_VISIBLE_DEVICES="")
    steps = [json.loads(line) for line in (tmp_path / "steps.jsonl").read_text().splitlines()]
    expected = norms_of_the_unsplit_model()
    assert [step["grad_norm"] for step in steps] == pytest.approx(expected, rel=1e-5)
    assert all(step["clipped"] and list(step["layers"]) == ["0", "1", "2", "3"] for step in steps)
