"""Compares two set-ups by running both at once, and measuring them in short, alternating turns.

A shared machine's speed drifts by more than the differences that are of interest. Two turns that are a second apart
meet nearly the same machine.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Figures

ROUNDS = 20
WARM_UP_ROUNDS = 2
TURN_SECONDS = 1


class Side:
    """A running script that measures one workload each time it is asked. Its half of this is `harness.report`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def measure(self, workload: str) -> Figures:
        print(workload, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"{self._process.args[1]} ended during {workload}. Its error is above."
        return json.loads(answer)


@contextmanager
def started(command: list[Path], environment: dict[str, str]) -> Iterator[Side]:
    environment = environment | {"IN_TURNS": "1", "RUN_SECONDS": str(TURN_SECONDS)}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Side(process)
    # A script may check its database after the last turn.
    assert process.returncode == 0, f"{command[1]} failed. Its error is above."


def in_turns(sides: dict[str, Side], workloads: list[str], rounds: int) -> dict[str, dict[str, list[Figures]]]:
    """Each side's runs of each workload. The sides swap places in each round."""
    runs = {name: {} for name in sides}
    order = list(sides)
    for workload in workloads:
        for round_number in range(-WARM_UP_ROUNDS, rounds):
            for name in order:
                figures = sides[name].measure(workload)
                if round_number >= 0:
                    runs[name].setdefault(workload, []).append(figures)
            order.reverse()
    return runs
