"""`tenun run` has Python import this as it starts, in the script's process and in those that it begins."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):  # The system's or the user's own, which this one has hidden.
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, this)

if os.environ.get("_TENUN_RUN_PROCESS") == "next":
    os.environ["_TENUN_RUN_PROCESS"] = str(os.getpid())
if importlib.util.find_spec("tenun"):  # A child may be another installation of Python.
    importlib.import_module("tenun._run").start()
elif os.environ.get("_TENUN_RUN_PROCESS") == str(os.getpid()):
    print(f"tenun run: this program runs without Tenun, which is not installed for {sys.executable}.", file=sys.stderr)
