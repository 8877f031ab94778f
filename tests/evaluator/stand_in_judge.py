"""A chat server on loopback, with the reply shapes of vLLM and of Ollama before and after it had logprobs."""

import contextlib
import json
import math
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, *places):
    """Each place is a sampled token and its alternatives' probabilities. With none, there are no logprobs."""

    def entry(token, probability):
        logprob = math.log(probability) if probability else -9999.0
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "length"}
    if places:
        content = [
            entry(token, odds.get(token, 1)) | {"top_logprobs": [entry(*pair) for pair in odds.items()]}
            for token, odds in places
        ]
        choice["logprobs"] = {"content": content}
    return 200, {"id": "chatcmpl-1", "object": "chat.completion", "model": "judge", "choices": [choice]}


def believing(probability):
    word = "Yes" if probability >= 0.5 else "No"
    return completion(word, (word, {"Yes": probability, "No": 1 - probability}))


def refusal(status, message):
    return status, {
        "error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    }


class StandInJudge(ThreadingHTTPServer):
    """`respond(body)` gives a status and a reply. By default it believes in code that adds."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = lambda body: believing(0.9 if "a + b" in body["messages"][0]["content"] else 0.2)
        self.requests = []  # path, headers, body
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def questions(self):
        return [body["messages"][0]["content"] for _, _, body in self.requests]

    def hang(self, _body):
        self.released.wait(120)
        return believing(1)

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        status, reply = self.server.respond(body)
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Location", f"{self.server.url}/elsewhere")
            self.end_headers()
            for piece in [json.dumps(reply).encode()] if isinstance(reply, dict) else reply:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def silent_address():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
