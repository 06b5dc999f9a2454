"""The fenced blocks of a page, and the prose around them."""

import re
from dataclasses import dataclass

FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Block:
    #: The words after the opening fence, of which the first is the language.
    info: list[str]
    text: str
    #: The number of the opening fence's line.
    line: int


def line_of(page: str, offset: int) -> int:
    return page.count("\n", 0, offset) + 1


def blocks(page: str) -> list[Block]:
    return [
        Block(found[1].split(), found[2], line_of(page, found.start()))
        for found in FENCE.finditer(page)
    ]


def prose(page: str) -> str:
    """The page with empty lines in place of its blocks."""
    return FENCE.sub(lambda found: "\n" * found[0].count("\n"), page)
