"""The CPU kernels in other processes."""

import os
import subprocess
import sys

import pytest

FORK = """
import os, torch
from fastgda_kernels.edges import project_budget

torch.set_num_threads(1)
expected = project_budget(torch.arange(9.0), 2.5)
assert torch.get_num_threads() == 1
if os.fork() == 0:
    os._exit(int(not torch.equal(project_budget(torch.arange(9.0), 2.5), expected)))
assert os.wait()[1] == 0
"""

THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from fastgda_kernels.dense import linear

x = torch.randn(2000, 64)
with ThreadPoolExecutor(2) as pool:
    found = [*pool.map(lambda _: linear(x, x[:64]).sum().item(), range(400))]
assert len(set(found)) == 1 and numba.threading_layer() == "workqueue"
"""

NARROW = """
import torch
from fastgda_kernels._cpu.vectors import LANES
from fastgda_kernels.infonce import infonce
from fastgda_kernels.topk import topk
from tests.oracles import kernels as oracle
from tests.oracles.compare import assert_near, assert_same_function

assert LANES == 16
torch.manual_seed(0)
z, labels = torch.randn(230, 37), torch.randint(3, (230,))
assert_near(topk(z, z, 5)[0], oracle.topk(z.double(), z.double(), 5)[0])
assert_same_function(
    lambda z: infonce(z, z[:3], labels, 0.2), lambda z: oracle.infonce(z, z[:3], labels, 0.2), [z]
)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_can_still_run_kernels():
    subprocess.run([sys.executable, "-c", FORK], check=True)


def test_two_threads_take_turns_under_numbas_fallback_layer():
    fallback = {"NUMBA_THREADING_LAYER": "workqueue"}
    subprocess.run([sys.executable, "-c", THREADS], check=True, env=os.environ | fallback)


def test_a_processor_without_wide_vectors_gets_the_same_answers():
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", NARROW], check=True, env=os.environ | generic)
