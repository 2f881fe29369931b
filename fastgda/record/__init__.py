"""What a run did, in plain values, and a sample of its embeddings."""

from fastgda.record.report import Report
from fastgda.record.sample import Sample

__all__ = ["Report", "Sample"]
