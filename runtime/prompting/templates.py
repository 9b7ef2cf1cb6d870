"""Loads the prompt templates from prompts/, and from the user's folder that overrides them."""

import re
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path

from ..utils.errors import LastwordError

_HEADING = re.compile(r"^## (\w+)\n", re.MULTILINE)
_SLOT = re.compile(r"\{(\w+)\}")
_FOR_PEOPLE = ("notices", "visitors")  # the files that people read, and not the model


class PromptTemplates:
    """The prompt templates. Call it with a template's name and the values of its `{slots}`.

    `NAME` stands for the whole file NAME.md, and `NAME.key` for its section `## key`. With
    `assistant`, the section `## NAME` or `## NAME_key` of assistant.md is used if there is one.
    """

    def __init__(self, overrides: Path | None = None, *, assistant: bool = False) -> None:
        self._assistant = assistant
        self._texts: dict[str, str] = {}
        self._overridden: set[str] = set()
        for file in files("lastword.prompts").iterdir():
            if file.name.endswith(".md"):
                self._add(file.name, file.read_text(encoding="utf-8"))
        if overrides:
            self._override(overrides)

    def __call__(self, name: str, /, **slots: object) -> str:
        if self._assistant and (variant := f"assistant.{name.replace('.', '_')}") in self._texts:
            name = variant
        return _SLOT.sub(lambda slot: str(slots.get(slot[1], slot[0])), self._texts[name])

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def is_overridden(self, name: str) -> bool:
        """Return whether the user's folder has this section."""
        return name in self._overridden

    def truncate(self, result: str, limit: int) -> str:
        """Cut a tool's result to `limit` characters, and add a note of how much is missing."""
        if (extra := len(result) - limit) <= 0:
            return result
        return f"{result[:limit]}\n{self('sources.cut', count=f'{extra:,}')}"

    def replace_with(self, other: "PromptTemplates") -> None:
        """Take over another set's templates, so that a reload reaches all users of this one."""
        self._texts, self._overridden = other._texts, other._overridden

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
                text = file.read_text(encoding="utf-8-sig")
            except OSError as error:
                raise LastwordError(f"Cannot read {file}: {error.strerror}.") from None
            except UnicodeDecodeError:
                raise LastwordError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
            if file.stem in _FOR_PEOPLE:
                self._check_notices(file, text)
            self._add(file.name, text)
            self._overridden.update(f"{file.stem}.{key}" for key in _HEADING.findall(text))
            has_sections = any(key.startswith(f"{file.stem}.") for key in known_keys)
            if has_sections and (unknown := self._texts.keys() - known_keys):
                heading = min(unknown).partition(".")[2]
                raise LastwordError(f"In {file}, '## {heading}' replaces no section. Rename it.")

    def _check_notices(self, file: Path, text: str) -> None:
        """Refuse a file that would leave a notice empty, or show a person more than it should."""
        preamble, *sections = re.split(r"(?m)^## (.*)$", text)
        if preamble.strip():
            raise LastwordError(f"{file} has text outside any section. Start it with a '## key'.")
        keys = sections[::2]
        for key, body in zip(keys, sections[1::2], strict=True):
            where = f"In {file}, '## {key}'"
            if (built_in := self._texts.get(f"{file.stem}.{key}")) is None:
                names = (name.partition(".") for name in self._texts)
                known = [section for stem, _, section in names if stem == file.stem and section]
                closest = get_close_matches(key, known, 1)
                fix = f"Did you mean '## {closest[0]}'?" if closest else "Rename or remove it."
                raise LastwordError(f"{where} replaces no section. {fix}")
            if keys.count(key) > 1:
                raise LastwordError(f"{where} appears twice. Remove one.")
            if not body.strip():
                raise LastwordError(f"{where} is empty. Write its words, or remove it.")
            offered, used = set(_SLOT.findall(built_in)), set(_SLOT.findall(body))
            if unknown := used - offered:
                slots = ", ".join(f"{{{slot}}}" for slot in sorted(offered)) or "none"
                raise LastwordError(f"{where} cannot use {{{min(unknown)}}}. Its slots: {slots}.")
            if "notice" in offered - used:
                raise LastwordError(f"{where} needs {{notice}}, where the rest of the text goes.")
