import json
import shutil

import pytest
import torch
import transformers

from common.config.solver import SolverConfig
from common.errors import BadInput
from common.language import choice
from common.language.locating import locate
from common.language.memory import GIB, read_shape
from tests.tiny_models import build_model, save_model


def find(model, began_with=None, **settings):
    config = SolverConfig(**{"model": str(model), "lora_rank": 0, "device": "cpu"} | settings)
    return locate(config, began_with, lambda done, total: None, training=True)


@pytest.mark.parametrize(
    ("device", "gflops", "free", "model", "reason"),
    [
        ("cpu", 700, 24, choice.SMALL_MODEL, "700 GFLOP/s"),
        ("cpu", 4000, 24, choice.CODER_MODEL, "speed and the memory"),
        ("cpu", 4000, 6, choice.SMALL_MODEL, "needs 10.0 GiB and 6.0 GiB is free"),
        ("cuda", 100, 24, choice.CODER_MODEL, "CUDA"),
        ("mps", 100, 5, choice.SMALL_MODEL, "GiB is free"),
    ],
)
def test_auto_takes_the_coder_only_where_it_is_fast_enough_and_fits(device, gflops, free, model, reason):
    picked, why = choice.pick_model(torch.device(device), gflops, free * GIB, 10 * GIB)
    assert picked == model
    assert reason in why


def test_the_coders_shape_is_that_of_its_published_config():
    sizes = {
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
    }
    config = transformers.Qwen2Config(
        num_hidden_layers=24, tie_word_embeddings=True, dtype="bfloat16", **sizes
    )
    with torch.device("meta"):
        assert read_shape(transformers.Qwen2ForCausalLM(config)) == choice.CODER_SHAPE


def test_a_model_that_cannot_fit_is_refused_from_its_config_alone(tmp_path, monkeypatch):
    transformers.LlamaConfig().save_pretrained(tmp_path)  # 7B
    monkeypatch.setattr(choice, "free_memory", lambda device: 48 * GIB)
    with pytest.raises(BadInput, match=r"needs about 1\d\d\.\d GiB.*48\.0 GiB is free.*lora_rank=16"):
        find(tmp_path, precision="bf16")


def test_a_run_follows_its_model_to_another_folder_and_refuses_any_other(tmp_path):
    origin = find(save_model(tmp_path / "a", build_model("llama"))).origin
    assert find("auto", origin).origin == origin
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert find(tmp_path / "b", origin).folder == tmp_path / "b"
    with pytest.raises(BadInput, match="If it has moved"):
        find(tmp_path / "a", origin)
    save_model(tmp_path / "a", build_model("llama", seed=1))
    with pytest.raises(BadInput, match="have changed since"):
        find(tmp_path / "a", origin)
    with pytest.raises(BadInput, match="someone/else is another model"):
        find("someone/else", origin)
    with pytest.raises(BadInput, match="lora_rank=0"):
        find(tmp_path / "b", origin, lora_rank=8)


def test_an_fp32_export_keeps_its_small_changes_when_it_is_loaded_for_bf16(tmp_path):
    model = build_model("llama")
    loaded = find(save_model(tmp_path, model), precision="bf16").load(lora_rank=None).model
    assert torch.equal(loaded.lm_head.weight, model.lm_head.weight)


def test_an_architecture_that_lora_does_not_suit_is_told_what_to_set(tmp_path):
    with pytest.raises(BadInput, match="lora_rank=0"):
        find(save_model(tmp_path, build_model("mamba"))).load(lora_rank=4)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "no model folder"),
        (lambda folder: folder.rename(folder.with_name("models")), "Did you mean .*models"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "not a causal language model"),
        (lambda folder: edit_config(folder, model_type="t5"), "not a causal language model"),
        (lambda folder: edit_config(folder, quantization_config={"bits": 4}), "quantised"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "lacks weights"),
        (lambda folder: edit_config(folder, intermediate_size=64), "lacks weights"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no model.safetensors"),
        (
            lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"),
            "cannot be loaded",
        ),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokeni[sz]er"),
    ],
)
def test_a_bad_model_folder_gets_a_sentence(tmp_path, spoil, message):
    folder = save_model(tmp_path / "model", build_model("llama"))
    spoil(folder)
    with pytest.raises(BadInput, match=message):
        find(folder).load(lora_rank=0)
