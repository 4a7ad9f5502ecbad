import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from release.manual import PAGES, tokens_of


@cache
def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    titles = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """Each relative link's file and anchor."""
    spans = [span for token in tokens_of(page) for span in token.children or () if span.type in ("link_open", "image")]
    for url in (urlsplit(span.attrs.get("href") or span.attrs["src"]) for span in spans):
        if not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in links_of(PAGES[page]):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), f"{file.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(PAGES.values()) - {file for file, _ in links_of(PAGES["README.md"])} == {PAGES["README.md"]}
