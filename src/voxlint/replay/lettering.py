"""Writes any text on a picture, in the first font on this machine that has its characters."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

from PIL import ImageDraw, ImageFont

from voxlint.model.wording import inert

_SIZE = 13
# What Linux, Windows and macOS come with. Pillow's own font has little beyond ASCII.
_FILES = (
    "DejaVuSans.ttf", "NotoSans-Regular.ttf", "arial.ttf", "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "malgun.ttf",
)  # fmt: skip
_UNASSIGNED = "\U0010fffd"  # drawn as a font's box for a missing character

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def write(draw: ImageDraw.ImageDraw, place: tuple[int, int], text: str, colour: str, width: int) -> None:
    """Draw a line of text. If it is too wide, its middle is left out."""
    text, font = lettered(text[:100])
    while font.getlength(text) > width and len(text) > 4:
        text = text[: len(text) // 2 - 2] + "~" + text[len(text) // 2 + 1 :]
    draw.text(place, text, colour, font)


def lettered(text: str) -> tuple[str, Font]:
    """The best font for ``text``, and the text with what even that lacks spelt as an escape, not drawn as a box."""
    text = inert(text)
    if text.isascii():
        return text, _default()
    font = max((*_installed(), _default()), key=lambda each: sum(_has(each, letter) for letter in text))
    return "".join(letter if _has(font, letter) else ascii(letter)[1:-1] for letter in text), font


def _has(font: Font, letter: str) -> bool:
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask(_UNASSIGNED))


@cache
def _default() -> Font:
    return ImageFont.load_default(_SIZE)


@cache
def _installed() -> list[Font]:
    fonts: list[Font] = []
    for name in _FILES:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _SIZE))
    return fonts
