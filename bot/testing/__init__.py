"""The test kit: runs the real bot and agent between a fake Telegram and a scripted model.

The names in `__init__.pyi` are the public API. Each is imported on first use, because pytest loads
this package in every run of every project that installs Lastword.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
