"""What can go wrong between the solver and a vLLM server, which is a stand-in here."""

import signal
import threading

import pytest

from common.config.layers import load_config
from common.errors import BadInput, WaggleError
from services.solver.vllm_engine import connection, server
from services.solver.worker import Abandoned
from tests.e2e.conftest import Workplace
from tests.solver.vllm_runs import Run, own_environment
from tests.stand_in_vllm import Server
from tests.tiny_models import build_model, save_model


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), build_model("llama"))


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(server, "_RETRY_SECONDS", 0.01)
    with own_environment() as stack:
        yield stack


@pytest.fixture
def serve(stack, llama):
    def serve(model=llama, **flags):
        started = Server(model, **flags)
        stack.callback(started.stop)
        return started

    return serve


@pytest.fixture
def join(stack, llama, tmp_path):
    def join(served, wait_seconds=60, folder=None, **settings):
        vllm = {"url": served.url, "wait_seconds": wait_seconds, "folder": folder}
        return Run(stack, llama, tmp_path, vllm=vllm, **settings)

    return join


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"dev": False}, "started with VLLM_SERVER_DEV_MODE=1"),
        ({"logprobs_mode": "raw_logprobs"}, "started with --logprobs-mode processed_logprobs"),
        (
            {"max_lora_rank": 8, "updating": False},
            "--max-lora-rank 16 and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1",
        ),
        ({"key": "their key"}, "Set VLLM_API_KEY"),
    ],
)
def test_what_a_server_lacks_is_named_at_the_start(serve, join, flags, words):
    with pytest.raises(BadInput, match=words):
        join(serve(**flags), lora_rank=12)


def test_the_key_comes_from_the_environment(serve, join, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "their key")
    assert join(serve(key="their key")).gap() < 1e-3


@pytest.mark.parametrize("other", [{"seed": 1}, {"vocabulary": 100}])
def test_a_server_of_another_model_is_refused_and_left_as_it_was(serve, join, other, tmp_path):
    served = serve(save_model(tmp_path / "other", build_model("llama", **other)))
    with pytest.raises(BadInput, match="other, which is not the model that this run began with"):
        join(served)
    assert served.version == "default"


def test_something_else_at_the_address_is_named(serve, join):
    served = serve()
    for answer, words in [
        ((200, "<html>"), "does not answer as vLLM"),
        ((404, ""), "There is no vLLM server"),
    ]:
        served.answer = lambda *_, answer=answer: answer
        with pytest.raises(BadInput, match=words):
            join(served)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_server_that_cannot_see_the_weights_is_told_of_the_folder(serve, join, lora_rank):
    with pytest.raises(BadInput, match=r"could not load the weights.*solver\.vllm\.folder"):
        join(serve(sees_files=False), lora_rank=lora_rank).act()


def test_a_server_without_lora_gets_the_adapter_merged_in(serve, join):
    run = join(serve(max_lora_rank=None), lora_rank=4)
    run.update()
    assert run.gap() < 1e-3


def test_a_server_that_is_away_is_waited_for_and_then_given_up(serve, join):
    served = serve()
    served.stop()
    with pytest.raises(WaggleError, match=r"does not answer \(Connection refused\)\. Start it"):
        join(served, wait_seconds=0)
    returning = [served.start]
    assert join(served, on_progress=lambda *_: returning and returning.pop()()).gap() < 1e-3


@pytest.mark.parametrize("lora_rank", [0, 4])
@pytest.mark.parametrize("while_sampling", [False, True])
def test_a_restarted_server_is_given_the_weights_again(serve, join, lora_rank, while_sampling):
    served = serve()
    run = join(served, lora_rank=lora_rank)
    run.update()
    run.act()
    first, old = threading.Lock(), served.http

    def restart(handler=None):
        if first.acquire(blocking=False):
            served.stop()
            served.start()
        return handler and handler.server is old

    if while_sampling:
        served.before_completion = restart
    else:
        restart()
    assert run.gap() < 1e-3
    assert served.http is not old


def test_a_server_that_comes_back_with_another_model_is_refused(serve, join, tmp_path):
    served = serve()
    run = join(served)
    run.act()
    served.stop()
    served.folder = save_model(tmp_path / "other", build_model("llama", seed=1))
    served.start()
    with pytest.raises(BadInput, match="not the model that this run began with"):
        run.act()


def test_a_run_never_samples_from_another_runs_weights(serve, join):
    served = serve()
    first = join(served)
    first.update()
    first.act()
    with pytest.raises(BadInput, match="holds weights that another run loaded"):
        join(served, lora_rank=4)
    assert join(served).gap() < 1e-3  # as a resumed run would
    with pytest.raises(BadInput, match="Give each run a server of its own"):
        first.act()


def test_runs_with_adapters_share_a_server_and_a_folder_and_leave_them_clean(serve, join, tmp_path):
    served, shared = serve(), tmp_path / "shared"
    with own_environment() as inner:
        vllm = {"url": served.url, "folder": str(shared)}
        runs = [Run(inner, served.folder, tmp_path, lora_rank=4, vllm=vllm) for _ in range(2)]
        for run in runs * 2:
            run.update()
            assert run.gap() < 1e-3
        assert len(served.core.adapted) == len(list(shared.iterdir())) == 2
    assert not served.core.adapted and not list(shared.iterdir())


def test_a_stalled_request_can_be_abandoned_and_the_server_hears_of_it(serve, join):
    served, asked, dropped = serve(), threading.Event(), threading.Event()

    def stall(handler):
        asked.set()
        handler.rfile.read(1)
        dropped.set()
        return True

    def abandon(*_):
        if asked.is_set():
            raise Abandoned

    served.before_completion = stall
    with pytest.raises(Abandoned):
        join(served).act(on_progress=abandon)
    assert dropped.wait(60)


def test_a_server_that_falls_silent_is_not_waited_for_without_end(serve, join, monkeypatch):
    served = serve()
    run = join(served, wait_seconds=0)
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 0)
    monkeypatch.setattr(connection, "_REPLY_SECONDS", 0.2)
    with served.lock, pytest.raises(WaggleError, match=r"does not answer \(timed out\)"):
        run.act()


@pytest.mark.parametrize(
    "setting",
    ["url=localhost:8000", "url=http://me:secret@localhost", "url=http://localhost:port", "folder=relative"],
)
def test_a_wrong_address_or_folder_is_refused(setting):
    with pytest.raises(BadInput, match=f"solver.vllm.{setting.partition('=')[0]} is"):
        load_config(overrides=[f"solver.vllm.{setting}"])


def test_a_node_trains_through_a_server_and_stops_while_it_waits_for_one(serve, stack, tiny_model, tmp_path):
    served, place = serve(tiny_model), Workplace(tmp_path, tiny_model)
    stack.callback(place.close)
    settings = [f"vllm.url={served.url}/v1/", "validate_every=0", "group_size=4", "min_reward_gap=0"]
    settings += ["guided=true", "precision=fp32", "skip_flat_groups=false"]
    node = place.start("up", *place.settings, "--steps", 1000, *(f"--set=solver.{s}" for s in settings))
    place.wait_until(lambda: len(place.steps()) >= 3, node)
    served.before_completion = lambda handler: True
    place.wait_until(lambda: "does not answer" in node.err() + node.out(), node)
    node.send_signal(signal.SIGINT)
    assert node.wait(60) == 0, node.err()
    assert any(row["grad_norm"] > 0 for row in place.metrics()[:2])
    assert max(row["sampler_gap"] for row in place.metrics()) < 1e-3
    assert not (place.run_dir / "solver/vllm").exists()
