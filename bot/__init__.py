"""Lastword: a chat bot runtime in which every accepted message gets a last word.

The names in `__init__.pyi` are the public API, with those of `lastword.channels`, `lastword.agents`
and `lastword.testing`. Each is imported on first use, because pytest loads this package in every
run of every project that installs Lastword.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
