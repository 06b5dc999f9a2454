// A tile that takes all 16 registers does not spill when it reads constant weights.
// RUN: %python -c "import numpy as np; print(open('%s').read().replace('WEIGHTS' + '>', '\"0x' + np.arange(272 * 48, dtype='f').tobytes().hex() + '\">'))" > %t.mlir
// RUN: hopt build %t.mlir --cpu znver3 --explain -o %t.s 2>&1 | grep '16 of 16 registers'
// RUN: not grep 'ymm.*Spill' %t.s
// RUN: hopt run %t.mlir --verify

func.func @layer(%x: tensor<64x272xf32>) -> tensor<64x48xf32> {
  %weights = arith.constant dense<WEIGHTS> : tensor<272x48xf32>
  %zeros = arith.constant dense<0.0> : tensor<64x48xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<64x272xf32>, tensor<272x48xf32>)
                     outs(%zeros : tensor<64x48xf32>) -> tensor<64x48xf32>
  %rectified = linalg.max ins(%y, %zeros : tensor<64x48xf32>, tensor<64x48xf32>)
                          outs(%y : tensor<64x48xf32>) -> tensor<64x48xf32>
  return %rectified : tensor<64x48xf32>
}
