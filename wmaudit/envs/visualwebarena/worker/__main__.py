"""A worker: the runtime's Python runs this folder, which cannot import wmaudit. Its argument is a scratch folder."""

import json
import os
import queue
import shutil
import signal
import sys
import threading
from pathlib import Path


def listen(calls: queue.SimpleQueue[str], scratch: Path) -> None:
    """The end of input means that wmaudit is gone. Playwright dies with our group, and Chromium with Playwright."""
    for line in sys.stdin:
        calls.put(line)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    # The runtime prints, so replies keep the real standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    scratch, calls = Path(sys.argv[1]), queue.SimpleQueue[str]()
    threading.Thread(target=listen, args=(calls, scratch), daemon=True).start()

    from browser import Browser
    from traffic import SiteError

    browser = Browser(scratch)
    while True:
        method, arguments = json.loads(calls.get())
        try:
            reply = {"result": getattr(browser, method)(**arguments)}
        except SiteError as error:
            reply = {"error": str(error), "sound": True}
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
            reply = {"error": f"the browser's {method} failed: {cause}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
