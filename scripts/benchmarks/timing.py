"""How every case is measured: warm, in turns, as a median, with peak memory."""

import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

Work = Callable[[], object]


def measure(work: Work) -> tuple[float, float]:
    """Seconds, and the process's peak resident memory in MB."""
    process, finished = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.05):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    try:
        work()
        return time.perf_counter() - started, peak / 1e6
    finally:
        finished.set()
        watcher.join()


def side_by_side(ours: Work, baseline: Work, name: str, repeats: int, warm_up: Work | None = None) -> dict[str, Any]:
    """The two take turns, so that a change in the machine's load falls on both.

    `warm_up` stands in for one untimed run of each, where that would take minutes.
    """
    for work in [warm_up] if warm_up else [ours, baseline]:
        work()
    runs = [(measure(ours), measure(baseline)) for _ in range(repeats)]
    result: dict[str, Any] = {"baseline": name}
    for side, measured in zip(("ours", "baseline"), zip(*runs, strict=True), strict=True):
        result[f"{side}_s"] = statistics.median(seconds for seconds, _ in measured)
        result[f"{side}_peak_mb"] = round(min(peak for _, peak in measured))
    return result
