"""A job: time our sampler on one prompt, as `llama-batched-bench` times llama.cpp."""

import random
import time

from benchmarks.speed.facts import CPU, dtype_name, machine, model_folder, waggle_dtype
from benchmarks.speed.results import Record
from common.language.engine import TorchEngine
from common.language.policy import load_policy
from common.language.sampler import Request

# Rollouts share a row until they differ, which llama.cpp's cannot. At this heat they differ at once.
_TEMPERATURE = 10.0


def time_rows(model: str, precision: str, rows: list[int], prompt_tokens: int, new_tokens: int) -> Record:
    folder = model_folder(model)
    dtype = waggle_dtype(folder, precision)
    policy = load_policy(folder, CPU, dtype, None)
    engine = TorchEngine(policy, seed=0)
    prompt = tuple(random.Random(0).choices(range(len(policy.tokenizer)), k=prompt_tokens))

    def run(count: int, passes: int) -> Record:
        # The first token comes from the prompt's pass, and llama.cpp counts the passes after that.
        tokens = engine.generate([Request(prompt, passes + 1)], count, _TEMPERATURE, None)
        began = time.perf_counter()
        times = [time.perf_counter() for _ in tokens]
        return {"rows": count, "prompt_seconds": times[0] - began, "decoding_seconds": times[-1] - times[0]}

    timed = []
    for count in rows:
        run(count, 2)  # packs the weights and builds the kernels
        timed.append(run(count, new_tokens))
    return {"label": f"Waggle, {dtype_name(dtype)}", "rows": timed, "machine": machine()}
