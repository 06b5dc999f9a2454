// RUN: for entry in update batched overwrite layer; do \
// RUN:   hopt run %s --device opencl --entry $entry --verify || exit 1; done
// RUN: not hopt run %s --device opencl --entry loops 2>&1 | FileCheck %s --check-prefix=LOOPS
// RUN: not hopt run %s --device opencl --entry dynamic 2>&1 | FileCheck %s --check-prefix=DYNAMIC

func.func @update(%A: memref<37x29xf32>, %B: memref<29x43xf32>, %C: memref<37x43xf32>) {
  hop.matmul %A, %B, %C {alpha = 2.0, beta = -0.5} : (memref<37x29xf32>, memref<29x43xf32>, memref<37x43xf32>)
  return
}

func.func @batched(%A: memref<3x17x9xi8>, %B: memref<9x1xi8>, %C: memref<3x17x1xi32>) {
  hop.matmul %A, %B, %C {beta = 0} : (memref<3x17x9xi8>, memref<9x1xi8>, memref<3x17x1xi32>)
  return
}

// Its result takes the place of an operand that other threads still read.
func.func @overwrite(%A: memref<70x70xf64>, %B: memref<70x70xf64>) {
  %T = memref.alloc() : memref<70x70xf64>
  hop.matmul %A, %B, %T {beta = 0.0} : (memref<70x70xf64>, memref<70x70xf64>, memref<70x70xf64>)
  memref.copy %T, %A : memref<70x70xf64> to memref<70x70xf64>
  memref.dealloc %T : memref<70x70xf64>
  return
}

func.func @layer(%x: tensor<5x3xf32>) -> (tensor<5x2xf32>, tensor<5x2xf32>) {
  %weights = arith.constant dense<[[1.0, -1.0], [2.0, 0.0], [3.0, -2.0]]> : tensor<3x2xf32>
  %bias = arith.constant dense<0.25> : tensor<5x2xf32>
  %empty = tensor.empty() : tensor<5x2xf32>
  %product = linalg.matmul ins(%x, %weights : tensor<5x3xf32>, tensor<3x2xf32>) outs(%bias : tensor<5x2xf32>) -> tensor<5x2xf32>
  %shares = linalg.softmax dimension(1) ins(%product : tensor<5x2xf32>) outs(%empty : tensor<5x2xf32>) -> tensor<5x2xf32>
  return %shares, %product : tensor<5x2xf32>, tensor<5x2xf32>
}

func.func @loops(%A: memref<4xf32>) {
  // LOOPS: functions.mlir:[[#@LINE+1]]:3: error: 'affine.for' op cannot run on a GPU
  affine.for %i = 0 to 4 {
    %zero = arith.constant 0.0 : f32
    affine.store %zero, %A[%i] : memref<4xf32>
  }
  return
}

// DYNAMIC: functions.mlir:[[#@LINE+1]]:1: error: on a GPU, a function takes and returns only static
func.func @dynamic(%A: memref<?x4xf32>) {
  return
}
