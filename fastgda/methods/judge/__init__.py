"""Methods propose; the judge decides how much of a proposal to take. See docs/judge.md."""

from fastgda.methods.judge.evidence import HiddenColumns
from fastgda.methods.judge.verdict import TIED_WEIGHT, Judge

__all__ = ["TIED_WEIGHT", "HiddenColumns", "Judge"]
