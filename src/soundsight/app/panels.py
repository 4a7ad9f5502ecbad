"""Laying out captioned pictures as one image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from soundsight.media.types import Pixels

PANEL, _CAPTION, _GAP = (256, 192), 26, 6
_PAPER, _INK = (24, 26, 31), (236, 236, 236)


def captioned(pixels: Pixels, caption: str) -> Pixels:
    """A panel of a fixed size that holds the whole picture."""
    width, height = PANEL
    panel = Image.new("RGB", (width, height + _CAPTION), _PAPER)
    panel.paste(ImageOps.pad(Image.fromarray(pixels), PANEL, color=_PAPER))
    font = ImageFont.load_default(15)
    while font.getlength(caption) > width - _GAP:
        caption = "..." + caption[4:]  # the end of a file's name says the most
    ImageDraw.Draw(panel).text((width / 2, height + _CAPTION / 2), caption, _INK, font, anchor="mm")
    return np.asarray(panel)


def contact_sheet(rows: list[list[Pixels]]) -> Pixels:
    """Rows of panels from `captioned`."""
    across, down = PANEL[0] + _GAP, PANEL[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), _PAPER)
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            sheet.paste(Image.fromarray(panel), (column * across + _GAP, row * down + _GAP))
    return np.asarray(sheet)
