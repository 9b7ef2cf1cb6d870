"""The name that `lastword.testing` had in 0.1.0."""

from lastword.testing import __all__, __getattr__  # noqa: F401
