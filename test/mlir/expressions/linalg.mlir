// RUN: for f in layer conv pool contract in_place softmax softmax_in_place long_dot; do hopt run %s -e $f --verify || exit 1; done
// RUN: hopt-opt -hopt-operators --print-expression %s 2>&1 | FileCheck %s --implicit-check-not=linalg

// A fill, a product and a ReLU become one expression.
// CHECK:      t1[d0: 13, d1: 50] = sum[d2: 40] in0[d0, d2] * in1[d2, d1]
// CHECK-NEXT: input in2: f32[50]
// CHECK-NEXT: output t2[d0: 13, d1: 50] = max(t1[d0, d1] + in2[d1], f32(0.0))
// CHECK:      in0[d0, 2 * d1 + 2 * d4, 2 * d2 + 2 * d5, d6] * in1[d4, d5, d6, d3]
// CHECK:      max[d4: 3, d5: 3] in0[d0, d1 + d4, d2 + d5, d3]
// CHECK:      vector.fma
#id = affine_map<(i, j) -> (i, j)>
func.func @layer(%A: memref<13x40xf32>, %B: memref<40x50xf32>, %bias: memref<50xf32>, %D: memref<13x50xf32>) {
  %zero = arith.constant 0.0 : f32
  %C = memref.alloc() : memref<13x50xf32>
  linalg.fill ins(%zero : f32) outs(%C : memref<13x50xf32>)
  linalg.matmul ins(%A, %B : memref<13x40xf32>, memref<40x50xf32>) outs(%C : memref<13x50xf32>)
  linalg.generic {indexing_maps = [#id, affine_map<(i, j) -> (j)>, #id], iterator_types = ["parallel", "parallel"]}
      ins(%C, %bias : memref<13x50xf32>, memref<50xf32>) outs(%D : memref<13x50xf32>) {
  ^bb0(%c: f32, %b: f32, %d: f32):
    %sum = arith.addf %c, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  }
  memref.dealloc %C : memref<13x50xf32>
  return
}

func.func @conv(%X: memref<1x11x11x5xf32>, %W: memref<3x3x5x9xf32>, %Y: memref<1x4x4x9xf32>) {
  linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>, dilations = dense<2> : tensor<2xi64>}
      ins(%X, %W : memref<1x11x11x5xf32>, memref<3x3x5x9xf32>) outs(%Y : memref<1x4x4x9xf32>)
  return
}

func.func @pool(%X: memref<1x9x9x5xf32>, %Y: memref<1x7x7x5xf32>) {
  %window = memref.alloca() : memref<3x3xf32>
  linalg.pooling_nhwc_max ins(%X, %window : memref<1x9x9x5xf32>, memref<3x3xf32>) outs(%Y : memref<1x7x7x5xf32>)
  return
}

func.func @contract(%A: memref<3x5x7xf64>, %B: memref<7x9x5xf64>, %C: memref<9x3xf64>) {
  linalg.contract indexing_maps = [affine_map<(i, j, k, l) -> (i, k, l)>, affine_map<(i, j, k, l) -> (l, j, k)>, affine_map<(i, j, k, l) -> (j, i)>]
      ins(%A, %B : memref<3x5x7xf64>, memref<7x9x5xf64>) outs(%C : memref<9x3xf64>)
  return
}

func.func @in_place(%X: memref<9x9xf32>, %Y: memref<9x9xf32>) {
  linalg.transpose ins(%X : memref<9x9xf32>) outs(%Y : memref<9x9xf32>) permutation = [1, 0]
  linalg.add ins(%X, %Y : memref<9x9xf32>, memref<9x9xf32>) outs(%X : memref<9x9xf32>)
  linalg.exp ins(%X : memref<9x9xf32>) outs(%Y : memref<9x9xf32>)
  return
}

func.func @softmax(%X: memref<5x9xf16>, %Y: memref<5x9xf16>) {
  linalg.softmax dimension(0) ins(%X : memref<5x9xf16>) outs(%Y : memref<5x9xf16>)
  return
}

func.func @softmax_in_place(%X: memref<3x1x40xf64>) {
  linalg.softmax dimension(2) ins(%X : memref<3x1x40xf64>) outs(%X : memref<3x1x40xf64>)
  return
}

func.func @long_dot(%X: memref<1000000xf32>, %Y: memref<f32>) {
  linalg.dot ins(%X, %X : memref<1000000xf32>, memref<1000000xf32>) outs(%Y : memref<f32>)
  return
}
