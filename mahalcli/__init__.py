"""Mahalanobis out-of-distribution detection. docs/python.md describes the public names.

`__init__.pyi` lists them. Each is imported on first use, so a command loads only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("MahalanobisDetector")  # `import *` should not wait a second for scikit-learn
__all__.remove("__version__")
