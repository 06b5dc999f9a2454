"""Times calls against each other, in rounds. The machine's speed drifts, so only ratios count."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
RANDOM = np.random.default_rng(1)
# A short call is repeated for so long in each round, so that the clock's noise does not count.
LEAST_SECONDS = 0.02
# A call that takes longer needs neither warming nor repeating.
LONG_SECONDS = 0.25


def aligned(shape: Any, dtype: Any) -> Array:
    """Zeros that start on a cache line, as the peers' own buffers do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def wait_for_workers() -> None:
    """Each runtime's workers spin for a while after a call, on the cores that the next one needs."""
    pause = 0.02
    for _ in range(100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
    raise SystemExit("error: workers keep spinning; is OMP_WAIT_POLICY set?")


def race(calls: Sequence[Callable[[], object]], rounds: int, threads: int) -> Array:
    """Each call's seconds, by round. A first call warms the caches and wakes the workers."""
    seconds = np.empty((len(calls), rounds))
    for number in range(rounds):
        for at in RANDOM.permutation(len(calls)):
            if threads > 1:
                wait_for_workers()
            call, is_long = calls[at], number and seconds[at, 0] > LONG_SECONDS
            if not is_long:
                call()
            started, count, least = time.perf_counter(), 0, 1 if is_long else 3
            while (
                spent := time.perf_counter() - started
            ) < LEAST_SECONDS or count < least:
                call()
                count += 1
            seconds[at, number] = spent / count
    return seconds
