"""The whole node on the real vLLM, where it is installed and has a device to run on."""

import importlib.metadata
import importlib.util
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from services.solver.vllm_engine.jobs import Job
from tests.e2e.conftest import Workplace
from tests.tiny_models import build_model, save_model

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("vllm"), reason="vLLM is not installed: sh setup.sh vllm"
)

SIZES = {"llama": {"hidden_size": 256, "initializer_range": 0.05}, "gpt2": {"n_embd": 256}}
# With guidance every step updates, and at this rate far enough that stale weights would show.
SETTINGS = ["guided=true", "learning_rate=0.003", "validate_every=2", "validation_tasks=2", "group_size=4"]
SETTINGS += ["engine=vllm", "vllm.eager=true", "vllm.memory_share=0.1"]
ON_GPU = torch.cuda.is_available()


@pytest.fixture
def device():
    is_for_cpu = "cpu" in importlib.metadata.version("vllm") or os.environ.get("VLLM_TARGET_DEVICE") == "cpu"
    if not (ON_GPU or is_for_cpu):
        pytest.skip("this vLLM is built for a GPU, and there is none")


@pytest.fixture
def place(tmp_path, architecture, device):
    model = save_model(tmp_path / "model", build_model(architecture, **SIZES[architecture]))
    workplace = Workplace(tmp_path, model)
    yield workplace
    workplace.close()


def train(place, steps, *settings):
    flags = [f"--set=solver.{each}" for each in (*SETTINGS, *settings)]
    place.run("up", *place.settings, "--steps", steps, *flags)
    assert place.steps() == list(range(1, steps + 1))
    gaps = [row["sampler_gap"] for row in place.metrics()]
    print("sampler_gap:", gaps)
    assert all(row["groups_trained"] for row in place.metrics())
    assert max(gaps) < (0.05 if ON_GPU else 0.005)


@pytest.mark.parametrize(
    ("architecture", "lora_rank", "gpus"), [("llama", 0, 1), ("llama", 4, 1), ("gpt2", 4, 1), ("llama", 0, 2)]
)
def test_vllm_in_process_samples_from_each_steps_weights(place, lora_rank, gpus):
    if ON_GPU and torch.cuda.device_count() < gpus:
        pytest.skip("tensor parallelism needs two GPUs")
    train(place, 3, f"lora_rank={lora_rank}", f"vllm.tensor_parallel={gpus}")


@pytest.mark.parametrize("architecture", ["llama"])
def test_a_vllm_server_samples_from_an_adapter_and_then_from_whole_weights(place):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    variables = ["VLLM_SERVER_DEV_MODE", "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_NO_USAGE_STATS"]
    environment = dict.fromkeys(variables, "1") | {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    flags = f"--host 127.0.0.1 --port {port} --logprobs-mode processed_logprobs --enable-lora --enforce-eager"
    command = [Path(sys.executable).with_name("vllm"), "serve", place.folder / "model", *flags.split()]
    command += ["--gpu-memory-utilization", "0.1", "--dtype", "bfloat16" if ON_GPU else "float32"]
    with subprocess.Popen(command, env=os.environ | environment) as server:
        try:
            for lora_rank in (4, 0):
                train(place, 3, f"lora_rank={lora_rank}", f"vllm.url=http://127.0.0.1:{port}")
                place.run_dir.rename(place.folder / f"run-{lora_rank}")
        finally:
            server.terminate()


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_jobs_settings_override_a_models_generation_config(temperature):
    from vllm import SamplingParams
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest

    settings = Job(0, (1, 2), 9, 1, temperature, 2**62 - 1, (0,), ("```",)).settings()
    assert settings.keys() <= CompletionRequest.model_fields.keys()
    defaults = {"top_k": 1, "top_p": 0.1, "min_p": 0.5, "repetition_penalty": 5.0, "temperature": 0.1}
    served = CompletionRequest(prompt=[1, 2], **settings).to_sampling_params(9, defaults)
    for each in (served, SamplingParams(**settings)):
        assert [getattr(each, name) for name in defaults] == [0, 1.0, 0.0, 1.0, temperature]
