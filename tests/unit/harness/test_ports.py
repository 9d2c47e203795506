import subprocess
import sys

from tests.harness.processes import free_port
from tests.harness.programs import PROJECT

COUNT = 400  # drawn at random, two such sets would all but surely overlap
DRAW = f"from tests.harness.processes import free_port; print(*(free_port() for _ in range({COUNT})))"


def test_two_processes_are_never_given_the_same_port():
    ours = {free_port() for _ in range(COUNT)}
    theirs = subprocess.run([sys.executable, "-c", DRAW], cwd=PROJECT, capture_output=True, check=True).stdout
    assert len(ours | set(map(int, theirs.split()))) == 2 * COUNT
