import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the device needs torch's newer hooks")
def test_everything_runs_on_a_pretend_device():
    """In a process of its own, as the device cannot be taken out of torch again."""
    cases = Path(__file__).with_name("on_pretend_device.py")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", cases], check=True)
