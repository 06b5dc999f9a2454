#!/usr/bin/env python3
"""Prints the share of FMA peak that llvm-mca predicts for the k loop of a product, on any CPU.

    scripts/kernel_peak.py skylake-avx512 znver3 neoverse-n1

llvm-mca takes every load to hit L1. The peak is its rate for the loop's FMAs alone.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ITERATIONS = 200
FMA = re.compile(r"vfmadd|fmla|mulp[sd]|addp[sd]")


def run(*command: str, text: str = "") -> str:
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SystemExit(f"error: {command[0]} failed")
    return done.stdout


def innermost_loops(assembly: str) -> Iterator[list[str]]:
    for block in re.split(r"^(?=\.LBB\w+:)", assembly, flags=re.MULTILINE):
        label, *lines = block.splitlines()
        body: list[str] = []
        for line in filter(re.compile(r"\t[a-z]").match, lines):
            body.append(line)
            if line.split()[-1] == label.split(":")[0]:
                yield body
                break


def cycles(lines: list[str], cpu: str, triple: str, mca: str) -> float:
    flags = [f"-mcpu={cpu}", f"-mtriple={triple}", f"-iterations={ITERATIONS}"]
    report = run(mca, *flags, text="\n".join(lines) + "\n")
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def share(cpu: str, shape: str, element: str, hopt: str, mca: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.s")
        flags = ["--matmul", shape, "--type", element, "--cpu", cpu]
        run(hopt, "build", *flags, "-o", str(path))
        assembly = path.read_text()
    triple = "aarch64" if "fmla" in assembly else "x86_64"
    loops = [
        (list(filter(FMA.search, loop)), loop) for loop in innermost_loops(assembly)
    ]
    if not any(fmas for fmas, _ in loops):
        raise SystemExit(f"error: {shape} has no loop of FMAs on {cpu}")
    # Of the largest tiles, the one that also packs is the longer, and runs the least.
    fmas, loop = max(loops, key=lambda pair: (len(pair[0]), -len(pair[1])))
    return cycles(fmas, cpu, triple, mca) / cycles(loop, cpu, triple, mca)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cpus", nargs="+", metavar="CPU")
    parser.add_argument("--shape", default="2088x2048x2048")
    parser.add_argument("--hopt", default="hopt")
    parser.add_argument("--mca", default="llvm-mca-22")
    flags = parser.parse_args()
    print("| CPU | f64 | f32 |\n| --- | ---: | ---: |")
    for cpu in flags.cpus:
        shares = (
            share(cpu, flags.shape, kind, flags.hopt, flags.mca)
            for kind in ("f64", "f32")
        )
        print(f"| {cpu} |", " | ".join(f"{each:.0%}" for each in shares), "|")


if __name__ == "__main__":
    main()
