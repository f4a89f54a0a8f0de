"""`shiponce dev` ignores every stop signal after the first, so the first must never be lost."""

import subprocess
import sys

SIGNAL_INSIDE_A_FINALIZER = """
import signal, threading
from shiponce.dev.stack import interrupt_on_signals

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

interrupt_on_signals()
try:
    Finalized()
    threading.Event().wait()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_signal_that_arrives_inside_a_finalizer_still_interrupts():
    command = [sys.executable, "-c", SIGNAL_INSIDE_A_FINALIZER]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted\n", "")
