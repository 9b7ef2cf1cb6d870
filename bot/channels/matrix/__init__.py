"""Matrix. Its `keys`, `signing` and `media` need the `matrix` extra, as does what imports them."""

from importlib.util import find_spec

from runtime.support.errors import LastwordError


def require_extra() -> None:
    if not (find_spec("nio") and find_spec("vodozemac")):
        raise LastwordError(
            "Matrix needs the `matrix` extra, which is not installed. In Lastword's folder, "
            "run `uv sync --extra matrix` or `pip install '.[matrix]'`."
        )
