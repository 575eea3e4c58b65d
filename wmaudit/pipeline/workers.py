"""Run arms side by side in processes on this machine. A tiny model gains far more from this than from threads."""

import math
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
from wmaudit.models.settings import SHARERS_VARIABLE
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.jobs import Job, run_elsewhere
from wmaudit.progress import use_plain_lines

# Each worker holds its own copy of torch, which takes about 1 GB.
MAX_AUTOMATIC_WORKERS = 8
# A CUDA context, a tiny model in training and a small embedder.
WORKER_GPU_BYTES = 2 * 10**9


def _worker_count(audit: Audit) -> int:
    if audit.recipe.jobs.workers:
        return audit.recipe.jobs.workers
    import torch

    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    room = [max(1, card.total_memory // WORKER_GPU_BYTES) for card in cards]
    return min(cores, MAX_AUTOMATIC_WORKERS, sum(room) or cores)


def suits_workers(audit: Audit, chains: int) -> bool:
    """A lone chain has all the cores, but no more GPUs than it had beside others, so that its checkpoint still fits."""
    return _worker_count(audit) > 1 and (chains > 1 or len(_visible_gpus()) > 1)


def share_gpus(gpus: Sequence[str], workers: int, needed: int) -> list[dict[str, str]]:
    """Each worker's variables: equally many GPUs, at least `needed`, which are shared only where they are too few."""
    if not gpus:
        return [{}] * workers
    each, turns = min(len(gpus), max(needed, len(gpus) // workers)), cycle(gpus)
    sharers = str(math.ceil(workers * each / len(gpus)))
    return [{"CUDA_VISIBLE_DEVICES": ",".join(islice(turns, each)), SHARERS_VARIABLE: sharers} for _ in range(workers)]


def run_side_by_side(audit: Audit, chains: Sequence[Sequence[Job]]) -> Iterator[list[str]]:
    """Each chain runs in order in one worker. Yields what a chain left over as it ends."""
    others = set(multiprocessing.active_children())
    workers, train, serving = _worker_count(audit), audit.recipe.train, audit.recipe.serving
    needed = max(train.gpus or 1, serving.tensor_parallel * (serving.data_parallel or 1))
    count = min(workers, len(chains))
    context = multiprocessing.get_context("spawn")
    shares: SimpleQueue[dict[str, str]] = context.SimpleQueue()
    for share in share_gpus(_visible_gpus(), workers, needed)[:count]:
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


def _become_worker(shares: SimpleQueue[dict[str, str]]) -> None:
    os.environ |= shares.get()
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    use_plain_lines()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
