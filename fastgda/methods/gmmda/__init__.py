"""GMM-DA (Wang et al., IJCAI 2025): adaptation with labelled source data and a mixture prior."""

from fastgda.methods.gmmda.method import GMMDA

__all__ = ["GMMDA"]
