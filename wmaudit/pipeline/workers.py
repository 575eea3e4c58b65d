"""Run arms side by side in processes on this machine. A tiny model gains far more from this than from threads."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from itertools import cycle, islice
from multiprocessing.queues import SimpleQueue

import psutil

from wmaudit.errors import UnfinishedError
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.jobs import Job, run_elsewhere
from wmaudit.progress import use_plain_lines

# Each worker holds its own copy of torch, which takes about 1 GB.
MAX_AUTOMATIC_WORKERS = 8
# A CUDA context, a tiny model in training and a small embedder.
WORKER_GPU_BYTES = 2 * 10**9


def worker_count(audit: Audit) -> int:
    if audit.recipe.jobs.workers:
        return audit.recipe.jobs.workers
    import torch

    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    room = [max(1, card.total_memory // WORKER_GPU_BYTES) for card in cards]
    return min(cores, MAX_AUTOMATIC_WORKERS, sum(room) or cores)


def share_gpus(gpus: Sequence[str], workers: int) -> list[str]:
    """Each worker's CUDA_VISIBLE_DEVICES: equally many GPUs of its own or, where they are too few, one to share."""
    each = max(1, len(gpus) // workers)
    turns = cycle(gpus)
    return [",".join(islice(turns, each)) for _ in range(workers)]


def run_side_by_side(audit: Audit, chains: Sequence[Sequence[Job]]) -> Iterator[list[str]]:
    """Each chain runs in order in one worker. Yields what a chain left over as it ends."""
    others = set(multiprocessing.active_children())
    count = min(worker_count(audit), len(chains))
    context = multiprocessing.get_context("spawn")
    shares: SimpleQueue[str] = context.SimpleQueue()
    for share in share_gpus(_visible_gpus(), count):
        shares.put(share)
    with ProcessPoolExecutor(count, context, _become_worker, (shares,)) as pool:
        try:
            futures = [
                pool.submit(run_elsewhere, audit.recipe, audit.folder.path, audit.kind, chain) for chain in chains
            ]
            for future in as_completed(futures):
                yield future.result()
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            if isinstance(error, BrokenProcessPool):
                message = "a worker process died, perhaps for lack of memory; repeat the command, or lower jobs.workers"
                raise UnfinishedError(message) from error
            raise


def _visible_gpus() -> list[str]:
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def _become_worker(shares: SimpleQueue[str]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = shares.get()
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    use_plain_lines()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
