"""A finished answer read as Markdown. It reaches the page as a tree of tags and texts, and never as HTML."""

from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_LONGEST = 100_000  # characters
_LINK_SCHEMES = ("http://", "https://", "mailto:")


def reading(text: str) -> list[Any]:
    """Each node is a text, or [tag, children, attributes]. Empty where there is nothing to read."""
    return _nodes(SyntaxTreeNode(_parser().parse(text))) if len(text) <= _LONGEST else []


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def _nodes(parent: SyntaxTreeNode) -> list[Any]:
    return [node for child in parent.children for node in _node(child)]


def _node(node: SyntaxTreeNode) -> list[Any]:
    if node.type == "text":
        return [node.content]
    if node.type in ("softbreak", "hardbreak"):
        return [["br", [], {}]]
    if node.type in ("fence", "code_block", "code_inline"):
        return [["code" if node.type == "code_inline" else "pre", [node.content], {}]]
    if node.type == "link" and str(node.attrs["href"]).lower().startswith(_LINK_SCHEMES):
        return [["a", _nodes(node), {"href": node.attrs["href"]}]]
    # Of a picture only its words are shown, since loading it would tell another host what was written.
    if node.type in ("inline", "link", "image") or node.hidden:
        return _nodes(node)
    return [[node.tag, _nodes(node), {"start": node.attrs["start"]} if "start" in node.attrs else {}]]
