"""The default method: correct a frozen model's logits, as far as the unlabelled graph supports."""

from fastgda.methods.auto.method import Auto

__all__ = ["Auto"]
