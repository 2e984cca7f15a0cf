import os
import platform
import subprocess
import sys

import pytest

SERVICE_WITH_A_THREAD = """
import ctypes, threading
from playground.serving.options import ServeOptions
from playground.serving.service import Service

service = Service(ServeOptions())
thread = threading.Thread(target=bytearray, args=(100_000,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
service.close()
"""


def heaps(**variables):
    environment = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"}
    command = [sys.executable, "-c", SERVICE_WITH_A_THREAD]
    report = subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True)
    return report.stderr.count("Arena ")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc gives threads these heaps.")
def test_threads_share_one_heap_unless_the_user_says_otherwise():
    assert heaps() == 1
    assert heaps(MALLOC_ARENA_MAX="2") == 2
