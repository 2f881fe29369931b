"""Scores and estimators in place of a model, as modules without parameters."""

from typing import Any

import torch
from torch import Tensor, nn


class Scores(nn.Module):
    """The "features" that it is given are the scores."""

    def __init__(self) -> None:
        super().__init__()
        self.config: dict[str, Any] = {}

    def forward(self, x: Tensor) -> Tensor:
        return x


class Estimator(nn.Module):
    """Anything with `predict_proba`, such as scikit-learn's, XGBoost's and LightGBM's classifiers.

    It is neither copied nor saved, and its `classes_` and `feature_names_in_` give the names.
    """

    def __init__(self, estimator: Any = None) -> None:
        super().__init__()
        self.estimator, self.config = estimator, dict[str, Any]()
        self.feature_names = _names(getattr(estimator, "feature_names_in_", None))
        self.class_names = _names(getattr(estimator, "classes_", None))
        # LightGBM makes these up for an array.
        if self.feature_names == [f"Column_{i}" for i in range(len(self.feature_names or ()))]:
            self.feature_names = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Estimator":
        return Estimator(self.estimator)

    def forward(self, x: Tensor) -> Tensor:
        if self.estimator is None:
            raise ValueError("no estimator is saved; pass it to load, or use result.correct")
        x, device = x.detach().cpu(), x.device
        if x.layout != torch.strided:  # to XGBoost, what is absent is missing and not 0
            from scipy import sparse

            entries = x.to_sparse_coo().coalesce()
            features = sparse.csr_matrix(
                (entries.values().numpy(), entries.indices().numpy()), x.shape
            )
        elif self.feature_names is None:
            features = x.numpy()
        else:
            import pandas as pd

            features = pd.DataFrame(x.numpy(), columns=self.estimator.feature_names_in_)
        scores = self.estimator.predict_proba(features)
        if isinstance(scores, list):  # scikit-learn's form for several labels
            columns = [torch.as_tensor(each[:, -1]) for each in scores]
            return torch.stack(columns, 1).to(device, torch.float32)
        if scores.shape[1:] == (1,):
            raise ValueError("the estimator has one class, so there is nothing to tell apart")
        return torch.as_tensor(scores).to(device, torch.float32)


def _names(values: Any) -> list[str] | None:
    is_flat = values is not None and not any(
        hasattr(each, "__array__") and each.ndim for each in values
    )
    return [str(each) for each in values] if is_flat else None
