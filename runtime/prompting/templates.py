"""Loads the prompt templates from prompts/, and from the user's folder that overrides them."""

import re
from importlib.resources import files
from pathlib import Path

from ..utils.errors import LastwordError

_HEADING = re.compile(r"^## (\w+)\n", re.MULTILINE)
_SLOT = re.compile(r"\{(\w+)\}")


class PromptTemplates:
    """The prompt templates. Call it with a template's name and the values of its `{slots}`.

    `NAME` stands for the whole file NAME.md, and `NAME.key` for its section `## key`.
    """

    def __init__(self, overrides: Path | None = None) -> None:
        self._texts: dict[str, str] = {}
        for file in files("lastword.prompts").iterdir():
            if file.name.endswith(".md"):
                self._add(file.name, file.read_text(encoding="utf-8"))
        if overrides:
            self._override(overrides)

    def __call__(self, name: str, /, **slots: object) -> str:
        return _SLOT.sub(lambda slot: str(slots.get(slot[1], slot[0])), self._texts[name])

    def truncate(self, result: str, limit: int) -> str:
        """Cut a tool's result to `limit` characters, and add a note of how much is missing."""
        if (extra := len(result) - limit) <= 0:
            return result
        return f"{result[:limit]}\n{self('sources.cut', count=f'{extra:,}')}"

    def replace_with(self, other: "PromptTemplates") -> None:
        """Take over another set's templates, so that a reload reaches all users of this one."""
        self._texts = other._texts

    def _add(self, file_name: str, text: str) -> None:
        name = file_name.removesuffix(".md")
        self._texts[name] = text.strip()
        _, *sections = _HEADING.split(text)
        for key, body in zip(sections[::2], sections[1::2], strict=True):
            self._texts[f"{name}.{key}"] = body.strip()

    def _override(self, folder: Path) -> None:
        if not folder.is_dir():
            raise LastwordError(f"agent.prompts: {folder} is not a folder. Fix or remove it.")
        for file in folder.glob("*.md"):
            if file.stem not in self._texts:
                known = ", ".join(sorted(f"{name}.md" for name in self._texts if "." not in name))
                raise LastwordError(f"{file} replaces no prompt. The prompts are: {known}.")
            known_keys = set(self._texts)
            try:
                self._add(file.name, file.read_text(encoding="utf-8-sig"))
            except OSError as error:
                raise LastwordError(f"Cannot read {file}: {error.strerror}.") from None
            except UnicodeDecodeError:
                raise LastwordError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
            has_sections = any(key.startswith(f"{file.stem}.") for key in known_keys)
            if has_sections and (unknown := self._texts.keys() - known_keys):
                heading = min(unknown).partition(".")[2]
                raise LastwordError(f"In {file}, '## {heading}' replaces no section. Rename it.")
