import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the pretend device needs newer hooks")
def test_everything_runs_on_a_device():
    """In a process of its own, as the pretend device cannot be taken out of torch again."""
    cases = Path(__file__).with_name("on_device.py")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", cases], check=True)
