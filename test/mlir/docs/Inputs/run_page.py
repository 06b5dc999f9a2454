"""Runs the `sh` and `console` blocks of a page in one shell, in the current folder.

That gets links to the examples, the scripts and the programs, so that it looks like a checkout.

In a `console` block, a command follows `$ `, and must print the lines under it. There `...`
stands for any text, and a decimal such as a time for any other.
"""

import argparse
import doctest
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import markdown

DECIMAL = re.compile(r"\d+\.\d+")
STRICT = "set -Eeuo pipefail; trap 'echo \"$0:$LINENO: this command failed\" >&2' ERR; "


def translate(page: str, outputs: Path) -> tuple[str, dict[int, str]]:
    """A script with the page's line numbers, and what the command on each line must print."""
    script = [""] * len(page.splitlines())
    expected: dict[int, str] = {}
    for block in markdown.blocks(page):
        lines = block.text.splitlines()
        if block.info[:1] == ["sh"]:
            script[block.line : block.line + len(lines)] = lines
        elif block.info[:1] == ["console"]:
            for at, line in enumerate(lines, block.line):
                if line.startswith("$ "):
                    script[at] = f"exec &>{outputs}/{at + 1}; {line[2:]}"
                    expected[at + 1] = ""
                elif script[at - 1].endswith("\\"):
                    script[at] = line
                else:
                    expected[max(expected)] += line + "\n"
            script[block.line + len(lines)] = "exec >&3 2>&4"
    return "\n".join(script), expected


def matches(shown: str, printed: str) -> bool:
    shown, printed = (DECIMAL.sub("0.0", text) for text in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


def run(path: Path, replacements: list[list[str]], outputs: Path) -> list[str]:
    """Returns what went wrong."""
    script, expected = translate(path.read_text(), outputs)
    if not script.strip():
        return [f"{path}: it has no commands"]
    for old, new in replacements:
        if old not in script:
            return [f"{path}: no command has '{old}' any more"]
        script = script.replace(old, new)

    shell = ["bash", "-c", f"exec 3>&1 4>&2; {STRICT}{script}", str(path)]
    status = subprocess.run(shell, stdin=subprocess.DEVNULL).returncode
    faults = [f"{path}: its commands ended with status {status}"] if status else []
    for line, shown in expected.items():
        output = outputs / str(line)
        if output.exists() and not matches(shown, printed := output.read_text()):
            faults.append(
                f"{path}:{line}: the page shows\n{shown}but it printed\n{printed}"
            )
    return faults


def imitate_checkout() -> None:
    root = Path(__file__).resolve().parents[4]
    for name in ["examples", "scripts"]:
        Path(name).symlink_to(root / name)
    Path("target").mkdir()
    Path("target/release").symlink_to(Path(shutil.which("hopt") or "").parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument(
        "--replace",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="change the commands, in one of which OLD must occur",
    )
    arguments = parser.parse_args()
    imitate_checkout()
    with tempfile.TemporaryDirectory() as outputs:
        faults = run(arguments.page, arguments.replace, Path(outputs))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
