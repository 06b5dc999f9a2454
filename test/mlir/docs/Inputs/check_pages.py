"""Holds pages against the tree: `check_pages.py ROOT PAGE...`.

Each link must lead to a file, and to a heading if it names one. A block that is opened with
`rust from=PATH` must be a passage of that file. Those opened with `rust file=PATH` must, in
their order, be all of it. Indentation and empty lines do not count.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import markdown

LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)")
CODE = re.compile(r"`[^`\n]*`")


def anchors(path: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", markdown.prose(path.read_text()), re.MULTILINE)
    return {
        re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings
    }


def broken_links(path: Path) -> Iterator[str]:
    prose = CODE.sub("", markdown.prose(path.read_text()))
    for link in LINK.finditer(prose):
        target = path.parent / (link[1] or path.name)
        place = f"{path}:{markdown.line_of(prose, link.start())}"
        if not target.exists():
            yield f"{place}: there is no {link[1]}"
        elif link[2] and link[2] not in anchors(target):
            yield f"{place}: {target.name} has no heading #{link[2]}"


def bare(text: str) -> str:
    return (
        "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip())
        + "\n"
    )


def stale_quotes(root: Path, path: Path) -> Iterator[str]:
    wholes: dict[str, str] = {}
    for block in markdown.blocks(path.read_text()):
        for kind, _, name in (word.partition("=") for word in block.info[1:]):
            if bare(block.text) not in bare((root / name).read_text()):
                yield f"{path}:{block.line}: {name} does not have this passage"
            if kind == "file":
                wholes[name] = wholes.get(name, "") + block.text
    for name, text in wholes.items():
        if bare(text) != bare((root / name).read_text()):
            yield f"{path}: its blocks are not all of {name}"


def main() -> None:
    root, *pages = map(Path, sys.argv[1:])
    faults = [
        fault
        for page in pages
        for fault in [*broken_links(page), *stale_quotes(root, page)]
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
