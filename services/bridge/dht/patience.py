"""Time limits that count only the time in which we were running ourselves.

A bridge that was stopped, or starved of CPU by the trainer, would otherwise blame its peers and its daemon.
"""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_STEP_SECONDS = 0.5


async def within(seconds: float, job: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.wait_for`, which from Python 3.12 can cancel a call just as hivemind reads its answer."""
    task = asyncio.create_task(job)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        for _ in range(math.ceil(seconds / _STEP_SECONDS)):
            await asyncio.wait([task], timeout=_STEP_SECONDS)
            if task.done():
                return task.result()
        raise asyncio.TimeoutError
    finally:
        task.cancel()
