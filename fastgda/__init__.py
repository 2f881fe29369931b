"""Fast domain adaptation for graph neural networks.

Names are imported on first use, so that the command line can start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastgda.version import VERSION

if TYPE_CHECKING:
    from fastgda import datasets as datasets
    from fastgda import io as io
    from fastgda import ops as ops
    from fastgda.adaptation import adapt as adapt
    from fastgda.assessing import assess as assess
    from fastgda.assessment import Assessment as Assessment
    from fastgda.comparing import compare as compare
    from fastgda.evaluation import Evaluation as Evaluation
    from fastgda.evaluation import evaluate as evaluate
    from fastgda.methods.auto import Auto as Auto
    from fastgda.methods.base import Method as Method
    from fastgda.methods.base import Outcome as Outcome
    from fastgda.methods.base import Problem as Problem
    from fastgda.methods.baselines import BNM as BNM
    from fastgda.methods.baselines import SHOT as SHOT
    from fastgda.methods.baselines import SOGA as SOGA
    from fastgda.methods.baselines import GTrans as GTrans
    from fastgda.methods.decision import Decision as Decision
    from fastgda.methods.gmmda import GMMDA as GMMDA
    from fastgda.methods.graphcta import GraphCTA as GraphCTA
    from fastgda.methods.judge import Judge as Judge
    from fastgda.mixture import GaussianMixture as GaussianMixture
    from fastgda.models.image import ImageBackbone as ImageBackbone
    from fastgda.models.profile import Profile as Profile
    from fastgda.prediction import predict as predict
    from fastgda.pretraining import pretrain as pretrain
    from fastgda.profiling import profile as profile
    from fastgda.result import Result as Result
    from fastgda.result import load as load
    from fastgda.saving.models import load_model as load_model
    from fastgda.saving.models import save_model as save_model
    from fastgda.training.checkpoint import Checkpoint as Checkpoint
    from fastgda.training.loop import Run as Run

__version__ = VERSION

_MODULES = ("datasets", "io", "ops")
_HOMES = {
    "adapt": "adaptation",
    "predict": "prediction",
    "assess": "assessing",
    "Assessment": "assessment",
    "pretrain": "pretraining",
    "profile": "profiling",
    "Profile": "models.profile",
    "Result": "result",
    "Auto": "methods.auto",
    "GraphCTA": "methods.graphcta",
    "GMMDA": "methods.gmmda",
    **dict.fromkeys(("SHOT", "BNM", "SOGA", "GTrans"), "methods.baselines"),
    "GaussianMixture": "mixture",
    "ImageBackbone": "models.image",
    **dict.fromkeys(("evaluate", "Evaluation"), "evaluation"),
    "compare": "comparing",
    **dict.fromkeys(("Method", "Problem", "Outcome"), "methods.base"),
    "Decision": "methods.decision",
    "Judge": "methods.judge",
    "Run": "training.loop",
    "load": "result",
    **dict.fromkeys(("load_model", "save_model"), "saving.models"),
    "Checkpoint": "training.checkpoint",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fastgda.{name}")
    if name in _HOMES:
        return getattr(import_module(f"fastgda.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastgda' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
