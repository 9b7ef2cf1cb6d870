"""Draws docs/chat.png from what a fake Telegram received from a real `lastword run`.

uv run python -m tests.chat_picture
"""

import asyncio
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from lastword.testing import final, progress, shell
from lastword.testing.stage import Stage
from tests.e2e.repos import commit, repository
from tests.inspection.browser import chromium

STYLE = """
body { margin: 0; font: 15px/1.35 "Liberation Sans", sans-serif; color: #16202a }
section { display: flex; flex-direction: column; gap: 7px; box-sizing: border-box; width: 370px;
  padding: 14px; border-radius: 14px; background: #d7e4ee }
article { max-width: 88%; align-self: flex-start }
p { margin: 0; padding: 7px 11px; border-radius: 14px; background: white; white-space: pre-wrap }
.person { align-self: flex-end } .person p { background: #e3fbcf }
code { font: 13px "Liberation Mono", monospace; color: #1d5c94 }
nav { display: flex; gap: 3px; margin-top: 3px }
nav span { flex: 1; padding: 6px; border-radius: 8px; text-align: center; font-size: 14px;
  color: white; background: #667f93 }
"""
TAGS = {"bold": "b", "code": "code", "pre": "code"}


async def play(stage):
    """Return the messages of a short chat that ends at a plan."""
    commit(repository(stage.workspace), {"cart.py": "total = int(total)\n"})
    ann = stage.telegram.person()
    stage.model.will(
        progress("Looking at the failing test."),
        shell("sed -i s/int/round/ cart.py"),
        final("Fixed. `cart.py` cut the total off instead of rounding it."),
        final("1. Add a `discounts` table.\n2. Apply the code in `cart.py`, with a test."),
    )
    stage.configure(agent={"status_after_s": 600})
    await stage.spawn("run")
    ann.post("The cart test fails. Can you fix it?")
    await ann.receives("Fixed.")
    await stage.until(lambda: stage.turns[0].ended_at)
    ann.post("/plan Add discount codes")
    await stage.until(lambda: ann.with_button("Go ahead"))
    return [message for message in ann.room.messages.values() if not message.deleted]


def bubble(message):
    text, end = "", 0  # The texts are ASCII where they have entities, so offsets are characters.
    for entity in message.entities:
        start, tag = entity["offset"], TAGS.get(entity["type"], "span")
        text += escape(message.text[end:start])
        end = start + entity["length"]
        text += f"<{tag}>{escape(message.text[start:end])}</{tag}>"
    html = f"<p>{text}{escape(message.text[end:])}</p>"
    for row in message.keyboard:
        buttons = (f"<span>{escape(button['text'])}</span>" for button in row)
        html += f"<nav>{''.join(buttons)}</nav>"
    return f'<article class="{"bot" if message.from_bot else "person"}">{html}</article>'


async def main():
    with TemporaryDirectory() as folder:
        async with Stage(Path(folder)) as stage, chromium() as browser:
            bubbles = "".join(map(bubble, await play(stage)))
            page = await browser.new_page(device_scale_factor=2)
            await page.set_content(f"<style>{STYLE}</style><section>{bubbles}</section>")
            await page.locator("section").screenshot(path="docs/chat.png", omit_background=True)


if __name__ == "__main__":
    asyncio.run(main())
