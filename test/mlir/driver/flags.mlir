// RUN: hopt-opt %s -hopt -hopt-scalrep -o %t.one
// RUN: hopt-opt --hopt --hopt-scalrep < %s | diff - %t.one
// RUN: hopt-opt - --pass-pipeline='builtin.module(hopt,func.func(hopt-scalrep))' < %s | diff - %t.one

// Passes run in the order given, upstream's among them, with their options.
// RUN: hopt-opt %s -hopt -lower-affine | FileCheck %s --check-prefix=SCF
// RUN: hopt-opt %s -lower-affine -hopt | FileCheck %s --check-prefix=AFFINE
// RUN: hopt-opt %s -hopt -affine-loop-tile=tile-size=2 | FileCheck %s --check-prefix=TILED
// SCF: scf.for
// AFFINE: affine.for
// TILED: step 2

// RUN: hopt-opt %s -hopt-vect 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: remark: -hopt-vect: the product has no loops yet; run -hopt first
// RUN: hopt-opt %s -hopt -lower-affine -hopt-vect 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: remark: -hopt-vect: the kernel is left alone: the loop IR cannot express this use of 'scf.for'

// RUN: hopt-opt %s -hopt -cse --mlir-print-ir-after-all --mlir-timing --mlir-print-op-generic 2>&1 | FileCheck %s --check-prefix=DUMP
// DUMP: IR Dump After hopt
// DUMP: "affine.for"
// DUMP: IR Dump After CSE (cse)
// DUMP: Execution time report
// DUMP: %)  hopt

// RUN: hopt-opt --help | FileCheck %s --check-prefix=HELP
// HELP: -hopt-scalrep
// RUN: hopt-opt -version | FileCheck %s --check-prefix=VERSION
// VERSION: hopt-opt {{[0-9]+\.[0-9]+}}

// RUN: not hopt-opt %s -hopt-vec 2>&1 | FileCheck %s --check-prefix=TYPO
// TYPO: unknown pass or option '-hopt-vec'; did you mean '-hopt-vect'?
// RUN: not hopt-opt %s --cpu pentium 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: unknown CPU 'pentium'; the known ones are host, x86-64

// A flag may be repeated, but not with another value.
// RUN: hopt-opt %s --cpu haswell -cpu=haswell -verify-each --verify-each=true -o %t.one -o %t.one
// RUN: not hopt-opt %s --cpu haswell -cpu=znver3 2>&1 | grep "error: --cpu is given two values, 'haswell' and 'znver3'"
// RUN: not hopt-opt %s -o %t.one -o %t.two 2>&1 | grep "error: -o is given two values"
// RUN: not hopt-opt %s -mlir-timing=false -mlir-timing 2>&1 | grep "error: --mlir-timing is given two values"
// RUN: hopt-run %s -e product -O2 -O2
// RUN: not hopt-run %s -e product -O2 -O3 2>&1 | grep "error: -O is given two values, '2' and '3'"
// RUN: not hopt-run %s -e product --entry-point=main 2>&1 | grep "error: --entry-point is given two values"
// RUN: not hopt run %s --threads 1 --threads 2 2>&1 | grep "cannot be used multiple times"
// RUN: not hopt build %s -o %t.ll --input A=a.npy --input A=b.npy 2>&1 | grep "the input 'A' is given twice"

// An expectation that is not met fails the run.
// RUN: printf '// expected-%%s {{nothing}}\n' error | not hopt-opt --verify-diagnostics 2>&1 | FileCheck %s --check-prefix=UNMET
// UNMET: was not produced

func.func @product(%A: memref<5x7xf64>, %B: memref<7x3xf64>, %C: memref<5x3xf64>) {
  hop.matmul %A, %B, %C
    : (memref<5x7xf64>, memref<7x3xf64>, memref<5x3xf64>)
  return
}
