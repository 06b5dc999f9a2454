// Upstream's loops for linalg ops are planned as products, whatever their order and their sizes.

// RUN: hopt-opt %s -convert-linalg-to-affine-loops -o %t.mlir
// RUN: hopt-opt %t.mlir --cpu haswell -hopt-all --verify-diagnostics | FileCheck %s
// RUN: hopt run %t.mlir -e product --verify 2>&1 | FileCheck %s --check-prefix=VERIFIED
// RUN: hopt run %t.mlir -e convolution --verify 2>&1 | FileCheck %s --check-prefix=VERIFIED
// RUN: hopt run %t.mlir -e dynamic --verify --size arg0_size0=37 --size arg0_size1=53 --size arg1_size0=53 --size arg1_size1=41 \
// RUN:   --size arg2_size0=37 --size arg2_size1=41 2>&1 | FileCheck %s --check-prefix=VERIFIED
// VERIFIED: verified: the outputs match the reference

// The loops that clear C and those that sum share a kernel.
// CHECK-LABEL: func private @hopt_nest_0(
// CHECK:       affine.for {{.*}} iter_args
// CHECK-COUNT-8: vector.fma {{.*}} vector<8xf32>
// CHECK-LABEL: func @product(
// CHECK-NOT:   affine.for
// CHECK:       scf.if
// CHECK-NEXT:  call @hopt_nest_0(
// CHECK-NEXT:  else
// CHECK-NEXT:  call @hopt_nest_0_original(
func.func @product(%A: memref<100x130xf32>, %B: memref<130x70xf32>, %C: memref<100x70xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%C : memref<100x70xf32>)
  linalg.matmul ins(%A, %B : memref<100x130xf32>, memref<130x70xf32>) outs(%C : memref<100x70xf32>)
  return
}

// CHECK-LABEL: func private @hopt_nest_1(
// CHECK-COUNT-8: vector.fma {{.*}} vector<8xf32>
// CHECK-LABEL: func private @hopt_nest_1_original(
func.func @convolution(%x: memref<1x12x12x8xf32>, %w: memref<3x3x8x16xf32>, %y: memref<1x10x10x16xf32>) {
  linalg.conv_2d_nhwc_hwcf ins(%x, %w : memref<1x12x12x8xf32>, memref<3x3x8x16xf32>) outs(%y : memref<1x10x10x16xf32>)
  return
}

// CHECK-LABEL: func private @hopt_nest_2(
// CHECK-COUNT-8: vector.fma {{.*}} vector<4xf64>
// CHECK-LABEL: func private @hopt_nest_2_original(
func.func @dynamic(%A: memref<?x?xf64>, %B: memref<?x?xf64>, %C: memref<?x?xf64>) {
  linalg.matmul ins(%A, %B : memref<?x?xf64>, memref<?x?xf64>) outs(%C : memref<?x?xf64>)
  return
}
