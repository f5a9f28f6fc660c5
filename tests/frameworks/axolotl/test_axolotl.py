"""The plugin, through axolotl's own plugin manager and config validation."""

from pathlib import Path

import pytest
import yaml
from axolotl.integrations.base import PluginManager
from axolotl.utils.config import prepare_plugins, validate_config
from axolotl.utils.dict import DictDefault

from hf_trainers import results, trainer_for
from training import LIMIT, STEPS, assert_matches, reference

BASE = """
base_model: none
learning_rate: 0.5
micro_batch_size: 4
gradient_accumulation_steps: 1
datasets: [{path: none, type: completion}]
"""
PLUGIN = """
plugins:
  - gradclip.integrations.axolotl.GradClipPlugin
"""
SETTINGS = """
gradclip:
  rule: norm(auto)
  log: gradclip.jsonl
"""


def configured(text):
    config = DictDefault(yaml.safe_load(BASE + PLUGIN + text))
    prepare_plugins(config)
    return validate_config(config)


@pytest.mark.parametrize(
    "settings", ["", SETTINGS, "gradclip: {rule: [{name: norm, max_norm: auto}]}"]
)
def test_a_config_file_attaches(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, trainer = configured(settings), trainer_for("single", tmp_path)
    PluginManager.get_instance().post_trainer_create(config, trainer)
    trainer.train()
    assert_matches(*results(trainer, "single"), reference())
    (plugin,) = PluginManager.get_instance().plugins.values()
    assert (plugin.handle.report.step, plugin.handle.report.limit) == (STEPS, LIMIT)
    assert Path("gradclip.jsonl").exists() == (settings == SETTINGS)


@pytest.mark.parametrize(("line", "words"), [("rule: zclap", "zclap"), ("rul: zclip", "rul")])
def test_a_wrong_setting_fails_with_the_config(line, words):
    with pytest.raises(ValueError, match=words):
        configured(f"gradclip: {{{line}}}")
