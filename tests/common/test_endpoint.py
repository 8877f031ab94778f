import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import TypeAdapter, ValidationError

from common.config.addresses import Address
from common.endpoint import Endpoint, EndpointError
from common.errors import BadInput
from tests.evaluator.stand_in_judge import StandInJudge, completion, refusal, silent_address

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", " sk-secret\n")
    with StandInJudge() as server:
        yield server


def chat(url, seconds=60, **options):
    with contextlib.closing(Endpoint(url, "coder", "TEST_KEY", seconds)) as endpoint:
        return endpoint.chat(HELLO, **options)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/v1beta/openai", "/v1beta/openai/chat/completions"),
    ],
)
def test_a_url_is_taken_as_people_copy_it(server, given, used):
    server.respond = lambda _: completion("Hi")
    assert chat(server.url + given, max_tokens=3)["choices"][0]["message"]["content"] == "Hi"
    [(path, headers, body)] = server.requests
    assert (path, headers["Authorization"]) == (used, "Bearer sk-secret")
    assert body == {"model": "coder", "messages": HELLO, "max_tokens": 3}


def test_a_proxy_in_the_environment_never_sees_the_key(server, monkeypatch):
    with StandInJudge() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        chat(server.url)
        assert (len(server.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize(
    ("reply", "sentence", "is_passing"),
    [
        (refusal(401, "Incorrect key: sk-sec***"), "wants another key. Put it in TEST_KEY.", False),
        (refusal(404, "model 'coder' not found"), "not found. Check the URL", False),
        (refusal(400, "Bad header sk-secret\x1b[2J"), "answered 400: Bad header ***[2J.", False),
        (refusal(429, "Slow down"), "answered 429: Slow down.", True),
        ((502, [b"<html>Bad gateway</html>"]), "answered 502", True),
        ((307, []), "another address, which is not followed", False),
        ((200, [b"\xff<html>"]), "other than a chat completion", False),
        ((200, [b"[" * 100_000]), "other than a chat completion", False),
        ((200, {"choices": []}), "other than a chat completion", False),
        ((200, [b" " * 2**20] * 9), "over 8 MiB", True),
    ],
    ids=range(10),
)
def test_a_failure_is_a_sentence_without_the_key(server, reply, sentence, is_passing):
    server.respond = lambda _: reply
    with pytest.raises(EndpointError) as raised:
        chat(server.url)
    assert sentence in str(raised.value) and "sk-sec" not in str(raised.value)
    assert (raised.value.is_passing, len(server.requests)) == (is_passing, 1)


def test_a_server_that_is_down_is_named():
    with silent_address() as url, pytest.raises(EndpointError, match=f"{url} did not answer"):
        chat(url)


def test_a_reply_that_trickles_for_ever_meets_the_deadline(server):
    server.respond = lambda _: (200, iter(lambda: None if server.released.wait(0.01) else b" ", None))
    with pytest.raises(EndpointError, match=r"0\.3 seconds passed"):
        chat(server.url, seconds=0.3)


def test_closing_ends_a_call_that_is_waiting(server):
    arrived = threading.Event()
    server.respond = lambda body: arrived.set() or server.hang(body)
    endpoint = Endpoint(server.url, "coder", "TEST_KEY", 3600)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(endpoint.chat, HELLO)
        arrived.wait()
        endpoint.close()
        assert "abandoned" in str(call.exception())
    with pytest.raises(EndpointError, match="closed"):
        endpoint.chat(HELLO)


def test_a_key_that_http_cannot_carry_is_refused_unshown(server, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-\u201csecret")
    with pytest.raises(BadInput, match=r"^TEST_KEY holds characters that HTTP cannot carry. Set it again.$"):
        chat(server.url)


@pytest.mark.parametrize(
    "url",
    ["host:8000", "ftp://host", "http://", "http://me:pw@host", "http://host?key=1", "http://host:port"],
)
def test_an_address_must_be_plain(url):
    with pytest.raises(ValidationError):
        TypeAdapter(Address).validate_python(url)
