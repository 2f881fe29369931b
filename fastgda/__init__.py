"""Fast domain adaptation for graph neural networks.

The names in `__init__.pyi` are imported on first use, so that the commands start without torch.
"""

import lazy_loader

from fastgda.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
