"""Runs a vectorized select on each predicate that C and front ends use, with NaNs on both sides."""

import operator
import subprocess

import numpy as np

NEST = """func.func @main(%a: memref<64xT>, %b: memref<64xT>, %y: memref<64xT>) {
  affine.for %i = 0 to 64 {
    %p = affine.load %a[%i] : memref<64xT>
    %q = affine.load %b[%i] : memref<64xT>
    %yes = arith.constant 1POINT : T
    %no = arith.constant 0POINT : T
    %holds = TEST, %p, %q : T
    %r = arith.select %holds, %yes, %no : T
    affine.store %r, %y[%i] : memref<64xT>
  }
  return
}"""


def check(test, a, b, expected):
    element, point = ("f32", ".0") if a.dtype == np.float32 else ("i32", "")
    text = NEST.replace("TEST", test).replace("POINT", point).replace("T", element)
    with open("nest.mlir", "w") as file:
        file.write(text)
    np.save("a.npy", a)
    np.save("b.npy", b)
    inputs = ["--input=a=a.npy", "--input=b=b.npy"]
    subprocess.run(["hopt", "run", "nest.mlir", *inputs, "-o", "y.npy"], check=True)
    assert (np.load("y.npy") == expected).all(), test
    assert b"vector<" in subprocess.check_output(
        ["hopt-opt", "-hopt-vect", "nest.mlir"]
    )


a, b = np.random.default_rng(1).choice(np.float32([-1, 0, 1, np.nan]), (2, 64))
for name in ["lt", "le", "gt", "ge"]:
    holds = getattr(operator, name)(a, b)
    check(f"arith.cmpf o{name}", a, b, holds)
    check(f"arith.cmpf u{name}", a, b, holds | np.isnan(a + b))
check("arith.cmpf oeq", a, b, a == b)
check("arith.cmpf une", a, b, a != b)
a, b = np.nan_to_num([a, b]).astype(np.int32)
check("arith.cmpi ne", a, b, a != b)
