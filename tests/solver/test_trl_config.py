"""`solver.trl.*` through each layer of the config."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
import typer
from trl import GRPOConfig
from typer.testing import CliRunner

from common.config.keys import KEYS
from common.config.layers import dump_config, load_config
from common.config.trl import OUR_NAMES, TrlConfig
from common.errors import BadInput
from services.node.show_config import show_config

PAGE = Path(__file__).parents[2] / "docs" / "trl.md"


def test_a_file_a_variable_and_a_flag_all_reach_config_show_and_load_back(tmp_path, monkeypatch):
    (tmp_path / "gspo.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    (tmp_path / "zero.yaml").write_text("solver.trl.deepspeed: zero.json")
    (tmp_path / "zero.json").write_text("{}")
    monkeypatch.setenv("WAGGLE_SOLVER__TRL__ENTROPY_COEF", "0.01")
    monkeypatch.setenv("WAGGLE_SOLVER_TRL_GRADIENT_CHECKPOINTING", "false")
    app = typer.Typer()
    app.command()(show_config)
    files = [str(tmp_path / name) for name in ("gspo.yaml", "zero.yaml")]
    shown = json.loads(CliRunner().invoke(app, [*files, "--set", "solver.trl.delta=2", "--json"]).stdout)
    assert shown["solver"]["trl"] == TrlConfig().model_dump() | {
        "loss_type": "grpo",
        "importance_sampling_level": "sequence",
        "deepspeed": str((tmp_path / "zero.json").resolve()),
        "entropy_coef": 0.01,
        "gradient_checkpointing": False,
        "delta": 2,
    }
    config = load_config(files)
    (tmp_path / "stored.yaml").write_text(dump_config(config))
    assert load_config([str(tmp_path / "stored.yaml")]) == config


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("trl.loss_typ=sapo", "Did you mean solver.trl.loss_type?"),
        ("trl.loss_type=ppo", "'dapo', 'dr_grpo'"),
        ("trl.beta=0.1", "Did you mean solver.kl_weight?"),
        ("trl.learning_rate=0.1", "Did you mean solver.learning_rate?"),
        ("trl.push_to_hub=true", "there is no config key"),
        ("trl.loss_type=sapo learner=packed", "needs solver.learner=trl. Set that, or go back to"),
        ("trl.loss_type=sapo loss_average=constant", "needs solver.loss_average=tokens"),
        ("trl.vespo_k_pos=1", "needs solver.trl.loss_type=vespo"),
        ("trl.delta=2 trl.loss_type=cispo", "go back to solver.trl.delta=null"),
        ("trl.loss_type=vespo trl.importance_sampling_level=sequence", "than vespo"),
        ("trl.scale_rewards=batch scale_advantages=false", "needs solver.scale_advantages=true"),
        ("trl.use_bias_correction_kl=false", "solver.kl_weight above 0"),
        ("trl.entropy_target=1", "needs solver.trl.use_adaptive_entropy=true"),
        ("trl.use_adaptive_entropy=true trl.entropy_coef_min=2", "is above"),
    ],
)
def test_an_unknown_or_idle_option_is_refused_with_the_fix(overrides, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        load_config(overrides=[f"solver.{each}" for each in ("learner=trl", *overrides.split())])


def test_names_and_defaults_are_trls_own():
    theirs = {field.name: field.default for field in dataclasses.fields(GRPOConfig)}
    ours = TrlConfig().model_dump(exclude={"cispo_cap", "loss_type"})
    assert ours.keys() | OUR_NAMES.keys() <= theirs.keys()
    assert all(value in (None, theirs[name]) for name, value in ours.items())
    assert set(OUR_NAMES.values()) <= KEYS.keys()
