"""GraphCTA (Zhang et al., WWW 2024): model and graph adapted in turn, without source data."""

from fastgda.methods.graphcta.method import GraphCTA

__all__ = ["GraphCTA"]
