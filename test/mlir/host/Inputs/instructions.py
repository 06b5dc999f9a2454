"""Each instruction is in the code that should have it, and gives the right sums under qemu, if that has it."""

import re
import subprocess
from pathlib import Path

# A type, its type in C, and a factor of the cell _ in a formula and in C.
FACTORS = {
    "u7": ("u8", "uint8_t", "(_ >> 1)", "(_ >> 1)"),
    "i7": ("i8", "int8_t", "(i32(_) >> 1)", "(_ >> 1)"),
    "u8": ("u8", "uint8_t", "_", "_"),
    "i8": ("i8", "int8_t", "i32(_)", "_"),
    "i16": ("i16", "int16_t", "i32(_)", "_"),
    "bf16": ("bf16", "uint16_t", "_", "widen(_)"),
}
X86 = ["cc"], ["qemu-x86_64", "-cpu", "Haswell"]
ARM = (
    ["aarch64-linux-gnu-gcc"],
    ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "max"],
)
CASES = [
    ("x86-64", "pmaddwd", "i8", "u8", X86),
    ("haswell", "vpmaddwd", "u8", "i8", X86),
    ("haswell", "vpmaddwd", "i16", "i16", X86),
    ("haswell", "vpmaddubsw", "i8", "u7", X86),
    ("haswell", "vpmaddubsw", "u8", "i7", X86),
    ("neoverse-n1", "sdot", "i8", "i8", ARM),
    ("neoverse-n1", "udot", "u8", "u8", ARM),
    ("neoverse-n1", "sdot", "u8", "i8", ARM),
    ("neoverse-v1", "usdot", "i8", "u8", ARM),
    ("neoverse-v1", "bfdot", "bf16", "bf16", ARM),
    ("alderlake", r"\{vex\}\s+vpdpbusd", "i8", "i8", None),
    ("alderlake", r"\{vex\}\s+vpdpwssd", "i16", "i8", None),
    ("skylake-avx512", "vpmaddwd.*zmm", "i8", "i8", None),
    ("skylake-avx512", "vpmaddubsw.*zmm", "u7", "i8", None),
    ("cascadelake", "vpdpbusd.*zmm", "u8", "i8", None),
    ("cascadelake", "vpdpwssd.*zmm", "i16", "i16", None),
    ("znver4", "vdpbf16ps.*zmm", "bf16", "bf16", None),
]
TILE = """split C j 16
reorder C j.0 k i j.1
unroll C i
vectorize C j.1
cache_read C B once
tensorize C k """

for cpu, instruction, *cells, runner in CASES:
    (a, a_cell, left, c_left), (b, b_cell, right, c_right) = map(FACTORS.get, cells)
    Path("product.te").write_text(
        f"input A: {a}[7, 131]  constant B: {b}[131, 45]  C[i: 7, j: 45] = sum[k: 131] "
        f"{left.replace('_', 'A[i, k]')} * {right.replace('_', 'B[k, j]')}"
    )
    build, is_float = ["hopt", "build", "product.te", f"--cpu={cpu}"], a == "bf16"
    if is_float:
        Path("tile.schedule").write_text(TILE + instruction.split(".")[0])
        build.append("--schedule=tile.schedule")
    subprocess.run([*build, "-oproduct.s", "--header=product.h"], check=True)
    assembly = Path("product.s").read_text()
    assert re.search(rf"\s{instruction}", assembly), (cpu, instruction)
    if runner:
        macros = {
            "A_CELL": a_cell,
            "B_CELL": b_cell,
            "C_CELL": "float" if is_float else "int32_t",
            "IS_FLOAT": int(is_float),
            "LEFT(_)": c_left,
            "RIGHT(_)": c_right,
        }
        flags = [f"-D{name}={text}" for name, text in macros.items()]
        subprocess.run([*build, "-oproduct.a"], check=True)
        program = Path(__file__).with_suffix(".c")
        subprocess.run([*runner[0], "-I.", *flags, program, "product.a"], check=True)
        assert subprocess.run([*runner[1], "./a.out"]).returncode == 0, (cpu, cells)
