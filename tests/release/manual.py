"""The pages of the docs, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}


class Block(NamedTuple):
    language: str
    text: str
    place: str
    saved_as: str | None  # the file that the paragraph above names


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks_of(page):
    paragraph = ""
    for token in tokens_of(page):
        if token.type == "inline":
            paragraph = token.content
        elif token.type in ("fence", "code_block"):
            named = re.search(r"saved\s+as\s+`(.+?)`", paragraph)
            yield Block(token.info or "sh", token.content, f"{page.name}:{token.map[0] + 1}", named and named[1])
            paragraph = ""  # a paragraph names only the first block below it
