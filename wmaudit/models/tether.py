"""Run a command only while our standard input stays open: python -m wmaudit.models.tether COMMAND...

The system closes that pipe however the parent ends, SIGKILL included, so a server never outlives its run and keeps
hold of the GPUs. The command's whole process group goes with it.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_S = 20


def main(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, number)

    def stop_when_orphaned() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal_group(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
        signal_group(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda number, _: signal_group(number))
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    try:
        status = child.wait()
        return status if status >= 0 else 128 - status
    finally:
        signal_group(signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
