// A sum is kept in f32, and rounded once. In bf16, a sum of ones would stop at 256.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %python -c 'import numpy as np; np.save("ones.npy", np.full((2, 512), 0x3F80, np.uint16))'
// RUN: hopt run %s -e product --input A=ones.npy | grep -F 'result: bf16[2, 2] = 512, 512, 512, 512'
// RUN: hopt run %s -e rows --input A=ones.npy | grep -F 'result: bf16[2] = 512, 512'
// RUN: hopt run %s -e mean --input A=ones.npy --scalar by=0.25 | grep -F 'result: bf16[2, 1] = 128, 128'
// RUN: for f in product mean strided; do hopt run %s -e $f --verify || exit 1; done
// RUN: hopt run %s -e rows --size A_size0=3 --verify
// RUN: hopt-opt %s -hopt-all | hopt-run --verify -entry-point-result=f32 | grep '^5.120*e+02$'

// RUN: hopt build %s -o libnarrow.so 2>&1 | not grep warning
// RUN: grep -F 'void mean(const uint16_t *A, uint16_t by, uint16_t *result);' libnarrow.h

func.func @product(%A: tensor<2x512xbf16>) -> tensor<2x2xbf16> {
  %zeros = arith.constant dense<0.0> : tensor<2x2xbf16>
  %C = linalg.matmul
    indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>]
    ins(%A, %A : tensor<2x512xbf16>, tensor<2x512xbf16>) outs(%zeros : tensor<2x2xbf16>) -> tensor<2x2xbf16>
  return %C : tensor<2x2xbf16>
}

func.func @rows(%A: tensor<?x512xbf16>) -> tensor<?xbf16> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : bf16
  %count = tensor.dim %A, %c0 : tensor<?x512xbf16>
  %zeros = tensor.splat %zero[%count] : tensor<?xbf16>
  %sums = linalg.reduce { arith.addf } ins(%A : tensor<?x512xbf16>) outs(%zeros : tensor<?xbf16>) dimensions = [1]
  return %sums : tensor<?xbf16>
}

// This is how `sum(keepdim=True)` comes.
func.func @mean(%A: tensor<2x512xbf16>, %by: bf16) -> tensor<2x1xbf16> {
  %zeros = arith.constant dense<0.0> : tensor<2x1xbf16>
  %sums = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i, 0)>],
                          iterator_types = ["parallel", "reduction"]}
      ins(%A : tensor<2x512xbf16>) outs(%zeros : tensor<2x1xbf16>) {
  ^bb0(%cell: bf16, %so_far: bf16):
    %sum = arith.addf %cell, %so_far : bf16
    linalg.yield %sum : bf16
  } -> tensor<2x1xbf16>
  %factors = tensor.splat %by : tensor<2x1xbf16>
  %scaled = arith.mulf %sums, %factors : tensor<2x1xbf16>
  return %scaled : tensor<2x1xbf16>
}

!padded = memref<9x17xf16, strided<[20, 1]>>
func.func @strided(%A: memref<9x30xf16>, %B: memref<30x17xf16>, %C: !padded) {
  linalg.matmul ins(%A, %B : memref<9x30xf16>, memref<30x17xf16>) outs(%C : !padded)
  return
}

func.func @main() -> f32 {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1.0> : tensor<2x512xbf16>
  %C = call @product(%ones) : (tensor<2x512xbf16>) -> tensor<2x2xbf16>
  %cell = tensor.extract %C[%c1, %c1] : tensor<2x2xbf16>
  %wide = arith.extf %cell : bf16 to f32
  return %wide : f32
}
