// mlir-opt reads what hopt-opt writes, and the other way round.
// RUN: mlir-opt %s -o %t.text
// RUN: mlir-opt %s --emit-bytecode -o %t.mlirbc
// RUN: hopt-opt %t.mlirbc | diff - %t.text
// RUN: hopt-opt %s --emit-bytecode -o %t.ours
// RUN: mlir-opt %t.ours | diff - %t.text
// RUN: hopt-opt %s --emit-bytecode --emit-bytecode-version=1 | hopt-opt | diff - %t.text
// RUN: not hopt-opt %s --emit-bytecode --emit-bytecode-version=99 2>&1 | grep 'error: unsupported version'

// It carries hop.matmul, and all that passes leave for each other.
// RUN: hopt-opt %S/Inputs/product.mlir -hopt -hopt-copy -hopt-vect -o %t.direct
// RUN: hopt-opt %S/Inputs/product.mlir --emit-bytecode | hopt-opt -hopt --emit-bytecode \
// RUN:   | hopt-opt -hopt-copy -hopt-vect | diff - %t.direct
// RUN: hopt-opt %S/Inputs/product.mlir -hopt-all --emit-bytecode | hopt-run --verify

// Every command takes it, whatever the file is called. It has no names for arguments.
// RUN: hopt run %t.mlirbc --scalar arg0=2 | FileCheck %s --check-prefix=RESULT
// RUN: hopt-opt --emit-bytecode < %s | hopt run - --scalar arg0=2 | FileCheck %s --check-prefix=RESULT
// RESULT: result: f32[2] = 2, 4
// RUN: hopt build - --header %t.h -o %t.o < %t.mlirbc
// RUN: grep 'void scale(float arg0, float \*result)' %t.h
// RUN: hopt-opt %S/Inputs/product.mlir --emit-bytecode | sed 's/M_R/any/' | hopt tune - --print-sketches | grep K_C
// RUN: not hopt run %s --schedule %t.mlirbc 2>&1 | grep 'error: this is MLIR bytecode, but the file must be text'

// An error points into the file that the bytecode was made of.
// RUN: hopt-opt %S/Inputs/product.mlir --emit-bytecode | hopt-opt -hopt-vect 2>&1 | grep 'product.mlir:3:3: remark'

// RUN: head -c 100 %t.mlirbc | not hopt run - 2>&1 | FileCheck %s --check-prefix=CUT
// CUT: error: cannot read the bytecode in '<stdin>':
// RUN: %python %S/Inputs/damage.py %t.mlirbc 60

func.func @scale(%by: f32) -> tensor<2xf32> {
  %weights = arith.constant dense_resource<weights> : tensor<2xf32>
  %all = tensor.splat %by : tensor<2xf32>
  %scaled = arith.mulf %weights, %all : tensor<2xf32>
  return %scaled : tensor<2xf32>
}

{-# dialect_resources: {builtin: {weights: "0x100000000000803F00000040"}} #-}
