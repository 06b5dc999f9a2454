// A product on tensors must not change what functions on memrefs mean.
// RUN: hopt-opt %s -hopt-all --verify-diagnostics | hopt-run | FileCheck %s
// RUN: hopt-opt %s -hopt-raise | FileCheck %s --check-prefix=FREED

// FREED-LABEL: @cube
// FREED:       memref.dealloc
func.func @cube(%x: tensor<4x4xf32>, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x4xf32>
  %square = linalg.matmul ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<4x4xf32>) -> tensor<4x4xf32>
  %cube = linalg.matmul ins(%square, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%y : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %cube : tensor<4x4xf32>
}

func.func @mixed(%x: tensor<4xf32>, %owned: memref<f32>) -> tensor<4xf32> {
  // expected-warning @+1 {{the tensors of 'mixed' are never freed, since it also has this 'memref.dealloc'}}
  memref.dealloc %owned : memref<f32>
  return %x : tensor<4xf32>
}

func.func @same(%cell: memref<f32>) -> memref<f32> {
  cf.br ^last
^last:
  return %cell : memref<f32>
}

// CHECK: 2.000000e+00
func.func @main() -> f32 {
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  %cell = memref.alloc() : memref<f32>
  memref.store %one, %cell[] : memref<f32>
  %alias = call @same(%cell) : (memref<f32>) -> memref<f32>
  memref.store %two, %alias[] : memref<f32>
  %value = memref.load %cell[] : memref<f32>
  return %value : f32
}
