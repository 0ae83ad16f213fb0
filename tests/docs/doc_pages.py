"""The Markdown pages, and their parts."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [token for token in tokens(page) if token.type == "fence"]


def targets(token):
    """Where the links and pictures in a line of text point."""
    found = (child.attrs.get("href") or child.attrs.get("src") for child in token.children or ())
    return [target for target in found if target]
