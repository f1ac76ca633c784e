"""Models keep working in a forked child, and in a thread that outlives the main one."""

import subprocess
import sys

from support.models.graphs import weighing_model

FORK = """
import os, threading
from bittrue.runtime.thread_pool import WorkerPool

def meets_a_helper():
    both = threading.Barrier(2)
    pool.spread(2, 1, lambda _items: both.wait(20))

pool = WorkerPool(2)
meets_a_helper()
pool.submit(int, threading.Event()).result()
# Another thread may hold the lock at the moment of the fork.
with pool._counting:
    child = os.fork()
    if not child:
        assert not pool._counting.locked()
        meets_a_helper()
        print("shared", flush=True)
        os._exit(0)
os.waitpid(child, 0)
"""

LATE_LOAD = """
import sys, threading
import bittrue
from bittrue.native import routine

def late():
    threading.main_thread().join()
    print(bittrue.load(sys.stdin.buffer.read()).run({"x": [[5, 2]]})["y"])

routine._MODULE_CHARACTERS = 0
threading.Thread(target=late).start()
"""


def printed(script, given=b""):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=given, capture_output=True, timeout=120, check=True)
    return done.stdout.decode().strip() or done.stderr.decode()


def test_a_forked_child_gets_workers_of_its_own():
    assert printed(FORK) == "shared"


def test_a_model_loads_after_the_main_thread_has_ended():
    assert printed(LATE_LOAD, weighing_model((3, 4))) == "[[23]]"
