"""hopt compiles ONNX models, tensor expressions and matrix products for this CPU.

    session = hopt.InferenceSession("model.onnx")
    (logits,) = session.run(None, {"input_ids": ids})

    c = hopt.matmul(a, b)
    layer = hopt.compile(open("dense.te").read())
    d = layer(A=a, B=b, bias=bias)

Arrays come from NumPy or any DLPack producer. Calls release the GIL, and are safe from many
threads and after a fork.
"""

import os

from . import _native
from ._compile import compile, tune
from ._model import InferenceSession, Model, SessionOptions, load
from ._native import (
    MAX_KEPT_KERNELS,
    Cache,
    CompileError,
    Function,
    NodeArg,
    Tuning,
    einsum,
    kept_kernels,
    matmul,
)

__version__ = _native.VERSION

__all__ = [
    "MAX_KEPT_KERNELS",
    "Cache",
    "CompileError",
    "Function",
    "InferenceSession",
    "Model",
    "NodeArg",
    "SessionOptions",
    "Tuning",
    "compile",
    "einsum",
    "kept_kernels",
    "load",
    "matmul",
    "tune",
]

# LLVM's and Intel's OpenMP runtimes end the process when one finds the other there, as under MKL.
# hopt's kernels call only one of them, so the two can stand side by side.
os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork,
    after_in_child=_native.after_fork,
)
