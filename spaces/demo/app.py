"""`wmaudit demo` as a Space. Publishing puts a copy of the package, and the name of the episodes, beside this file."""

import os
from pathlib import Path

from wmaudit.demo.server import serve

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    episodes = (here / "episodes.txt").read_text(encoding="utf-8").strip()
    staged = here.parent / episodes.partition("/")[2]
    serve(str(staged) if staged.is_dir() else episodes, os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"))
