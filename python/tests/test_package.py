"""What the wheel has."""

import inspect
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from helpers import EXAMPLES, ROOT, command, python

import hopt


def test_it_is_an_installed_wheel_with_one_copy_of_mlir():
    assert ROOT / "python" not in Path(hopt.__file__).parents
    assert "-abi3-" in metadata.distribution("hopt").read_text("WHEEL")
    sizes = {it.name: it.locate().stat().st_size for it in metadata.files("hopt")}
    assert [name for name, size in sizes.items() if size > 5 << 20] == [
        "_native.abi3.so"
    ]
    assert hopt.__version__ == metadata.version("hopt")


def test_it_needs_no_llvm_and_no_compiler():
    program = """
        import numpy, hopt
        print(hopt.matmul(numpy.ones((400, 400)), numpy.ones((400, 400)), threads=2)[0, 0])
        files = {line.split()[-1] for line in open("/proc/self/maps")}
        print(*[it for it in files if any(word in it.lower() for word in ["llvm", "mlir", "libomp"])])
    """
    product, *files = python(program, env={"PATH": "/nonexistent"}).split()
    assert (product, files) == (
        "400.0",
        [str(Path(hopt.__file__).resolve().with_name("libomp.so.5"))],
    )


def test_the_three_commands_work(tmp_path):
    bare = {"env": os.environ | {"PATH": "/nonexistent"}}
    text = """func.func @main(%A: memref<9x8xf32>, %B: memref<8x7xf32>, %C: memref<9x7xf32>) {
      hop.matmul %A, %B, %C : (memref<9x8xf32>, memref<8x7xf32>, memref<9x7xf32>)
      return
    }"""
    optimized = command("hopt-opt", "-hopt-all", input=text, check=True, **bare).stdout
    assert "vector" in optimized and "hop.matmul %" not in optimized
    assert "verified" in "".join(
        getattr(
            command("hopt-run", "--verify", input=optimized, check=True, **bare), stream
        )
        for stream in ["stdout", "stderr"]
    )
    assert (
        "verified"
        in command("hopt", "run", EXAMPLES / "norm.te", "--verify", **bare).stderr
    )
    failed = command("hopt", "run", tmp_path / "absent.te")
    assert (failed.returncode, failed.stderr[:18]) == (1, "error: cannot open")
    version = subprocess.check_output(
        [sys.executable, "-m", "hopt", "--version"], text=True
    )
    assert version == f"hopt {hopt.__version__}\n"


def test_the_stubs_are_those_of_the_module(tmp_path):
    checked = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "hopt._native"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout


def test_all_that_is_public_has_a_docstring():
    exported = [it for name in hopt.__all__ if callable(it := getattr(hopt, name))]
    members = [
        member
        for it in filter(inspect.isclass, exported)
        for name, member in vars(it).items()
        if not name.startswith("_")
    ]
    assert len(members) > 10
    assert [it for it in exported + members if not it.__doc__] == []
