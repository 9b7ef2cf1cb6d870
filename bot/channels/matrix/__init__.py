"""Matrix. Its `e2ee`, `signing` and `media` need the `matrix` extra, as does what imports them."""

from importlib.util import find_spec

from ...runtime.utils.errors import MissingExtra


def require_extra() -> None:
    if not (find_spec("nio") and find_spec("vodozemac")):
        raise MissingExtra("Matrix", "matrix")
