"""How good a graph's scores are, and what has drifted since the model was trained."""

from fastgda.assessment.assessment import Assessment, assessed
from fastgda.assessment.estimates import Estimate

__all__ = ["Assessment", "Estimate", "assessed"]
