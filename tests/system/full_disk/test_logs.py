import subprocess
import sys

from tests.support.small_disk import filled

PROGRAM = """
import logging, structlog
from shiponce import logs
logs.configure()
for _ in range(1000):
    structlog.get_logger().info("ours")
    logging.warning("a library's")
print("went on")
"""


def test_a_log_that_cannot_be_written_fails_nothing(disk):
    with (disk / "log").open("w") as log, filled(disk):
        result = subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=log, text=True)
    assert result.stdout == "went on\n"
