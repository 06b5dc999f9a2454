// A result that is materialized in an argument is written there, with no buffer between.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: hopt build %s -o libdestinations.so 2>&1 | not grep warning
// RUN: FileCheck %s < libdestinations.h
// RUN: %python %S/Inputs/destinations.py ./libdestinations.so
// RUN: for f in to_memref to_tensor to_slice in_place; do hopt run %s -e $f --verify || exit 1; done
// RUN: hopt-opt %s -hopt-operators | FileCheck %s --check-prefix=DIRECT

// CHECK: void to_memref(const float *A, const float *B, float *C);
// DIRECT-LABEL: func @to_memref
// DIRECT-NOT: memref.{{alloc|copy}}
// DIRECT: return
func.func @to_memref(%A: memref<2x3xf32>, %B: tensor<3x2xf32>, %C: memref<2x2xf32>) {
  %a = bufferization.to_tensor %A restrict : memref<2x3xf32> to tensor<2x3xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2x2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
  %c = linalg.matmul ins(%a, %B : tensor<2x3xf32>, tensor<3x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  bufferization.materialize_in_destination %c in restrict writable %C : (tensor<2x2xf32>, memref<2x2xf32>) -> ()
  return
}

// CHECK: void to_tensor(const float *x, float *y, float *result);
func.func @to_tensor(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %square = arith.mulf %x, %x : tensor<4xf32>
  %kept = bufferization.materialize_in_destination %square in %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %kept : tensor<4xf32>
}

// CHECK: void to_slice(const float *x, float *y);
func.func @to_slice(%x: tensor<2xf32>, %y: memref<4xf32>) {
  %square = arith.mulf %x, %x : tensor<2xf32>
  %odd = memref.subview %y[1] [2] [2] : memref<4xf32> to memref<2xf32, strided<[2], offset: 1>>
  bufferization.materialize_in_destination %square in writable %odd
    : (tensor<2xf32>, memref<2xf32, strided<[2], offset: 1>>) -> ()
  return
}

// The result is made of what its destination holds, in another order.
// CHECK: void in_place(float *X);
func.func @in_place(%X: memref<2x2xf32>) {
  %x = bufferization.to_tensor %X restrict writable : memref<2x2xf32> to tensor<2x2xf32>
  %empty = tensor.empty() : tensor<2x2xf32>
  %turned = linalg.transpose ins(%x : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) permutation = [1, 0]
  bufferization.materialize_in_destination %turned in writable %X : (tensor<2x2xf32>, memref<2x2xf32>) -> ()
  return
}
