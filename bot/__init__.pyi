from .bot import Bot, hide_secret
from .config.settings import Settings
from .runtime.types.extensions import Context, File, Sender
from .runtime.types.messages import Role
from .runtime.utils.errors import LastwordError

__all__ = ["Bot", "Context", "File", "LastwordError", "Role", "Sender", "Settings", "hide_secret"]
