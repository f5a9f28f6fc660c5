"""`sketch=N` under DeepSpeed's experts, pipeline stages and tensor shards."""

import contextlib
import io
import json

import pytest
import torch.distributed as dist

import gradclip
from gradclip._cli import main
from ranks import on_ranks
from training import batches
from zero_parallel import AutoTensor, Experts, Pipeline

on_four_ranks = on_ranks(4, pool="deepspeed")


@pytest.mark.parametrize(("layout", "stage"), [(Experts, 0), (Experts, 2), (Pipeline, 1)])
@on_four_ranks
def test_a_step_agrees_with_one_process(layout, stage, tmp_path):
    plain = layout()
    engine = plain.engine(stage)
    gradclip.attach(engine, log=tmp_path / "split", sketch=1)
    plain.step(engine, 0)
    if dist.get_rank() == 0:
        plain(**batches()[0])["loss"].backward()
        gradclip.Clipper(plain, log=tmp_path / "plain", scope="local", sketch=1).clip()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = main(["compare", str(tmp_path / "plain"), str(tmp_path / "split"), "--json"])
        assert status == 0, printed.getvalue()
        sketches = json.loads(printed.getvalue())["sketches"]
        assert sketches["parameters"] == len(list(plain.parameters()))


@on_four_ranks
def test_tensor_shards_are_refused_at_attach(tmp_path):
    with pytest.raises(ValueError, match="sketch= cannot tell"):
        gradclip.attach(AutoTensor().engine(1), log=tmp_path / "log", sketch=1)
