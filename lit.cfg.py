"""Configures lit for the tests in test/mlir."""

import os
import platform
from pathlib import Path
from typing import Any

import lit.formats

config: Any = globals()["config"]

root = Path(__file__).resolve().parent
target = Path(os.environ.get("CARGO_TARGET_DIR", root / "target")).resolve()
llvm = Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22"))

config.name = "hopt"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "examples", "python", "runtime", "target"]
config.test_source_root = str(root)
config.test_exec_root = str(target / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(target / "release"), str(llvm / "bin"), os.environ["PATH"]]
)
config.environment["XDG_CACHE_HOME"] = str(target / "lit" / "cache")
for name in ["OCL_ICD_VENDORS", "POCL_CACHE_DIR"]:
    if name in os.environ:
        config.environment[name] = os.environ[name]
config.substitutions += [
    ("%root", str(root)),
    ("%release", str(target / "release")),
    ("%llvm_lib", str(llvm / "lib")),
    ("%netlib", f"/usr/lib/{platform.machine()}-linux-gnu/blas"),
    # The one that sees Debian's NumPy.
    ("%python", "/usr/bin/python3"),
    ("%onnx_python", f"{target}/python/bin/python -B"),
]

if platform.machine() == "x86_64":
    config.available_features.add("x86_64")
