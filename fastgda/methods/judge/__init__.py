"""Methods propose; the judge decides how much of a proposal to take. See docs/judge.md."""

from fastgda.methods.judge.evidence import HiddenColumns
from fastgda.methods.judge.verdict import MOST_WEIGHT, TIED_WEIGHT, Judge

__all__ = ["MOST_WEIGHT", "TIED_WEIGHT", "HiddenColumns", "Judge"]
