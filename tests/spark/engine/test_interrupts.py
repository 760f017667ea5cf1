import signal
import subprocess
import sys

PROGRAM = """
import signal, sys, threading, time, types
from lakehouse_assets.spark.tasks import collected

signal.signal(signal.SIGTERM, lambda *_: sys.exit(signal.SIGTERM.value))
waiting, cancelled = [], threading.Event()

def collect():
    waiting.append(threading.get_ident())
    time.sleep(0.2)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
    cancelled.wait()

def cancel():
    # In py4j, a thread that awaits one answer from Java cannot get another.
    print("blocked" if threading.get_ident() in waiting else "cancelled")
    cancelled.set()

collected(types.SimpleNamespace(cancelAllJobs=cancel), types.SimpleNamespace(collect=collect))
"""


def test_a_signal_cancels_the_job_and_reaches_the_program():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout) == (signal.SIGTERM, b"cancelled\n"), done.stderr
