"""Users' graphs in, scores out. The command line calls these same functions.

They are imported on first use, as only the readers of graphs need PyG, which is slow to import.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
