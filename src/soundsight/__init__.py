"""Learn from unlabelled video which pictures go with which sounds.

Importing this package is quick. Each public name, as listed in `__init__.pyi`, loads its module on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
