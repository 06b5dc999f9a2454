// Only hopt's passes adopt a nest, and only one that a user wrote.

// RUN: hopt-opt %s -canonicalize -affine-loop-tile -cse 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: hopt-opt %s -hopt-raise -hopt-auto -hopt 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: hopt-opt %s -convert-std-to-llvm 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: hopt-run %s -e product --print-asm 2>&1 | FileCheck %s --check-prefix=NONE
// NONE-NOT: {{hopt_nest|remark}}

// A second pass finds neither a product's loops nor the originals, even after inlining.
// RUN: hopt-opt %s -hopt-all -hopt-all -inline -hopt-vect 2>/dev/null | FileCheck %s --implicit-check-not=hopt_nest_2
// RUN: hopt-opt %s -hopt -hopt-vect --verify-diagnostics | FileCheck %s --implicit-check-not=hopt_nest_2

// The loops that fill and repeat a product get no remark.
// CHECK-LABEL: func @product(
// CHECK:       affine.store
// CHECK:       call @hopt_matmul_0(
func.func @product(%A: memref<32x32xf64>, %B: memref<32x32xf64>, %C: memref<32x32xf64>) {
  %zero = arith.constant 0.0 : f64
  affine.for %i = 0 to 32 {
    affine.for %j = 0 to 32 {
      affine.store %zero, %C[%i, %j] : memref<32x32xf64>
    }
  }
  affine.for %turn = 0 to 3 {
    hop.matmul %A, %B, %C : (memref<32x32xf64>, memref<32x32xf64>, memref<32x32xf64>)
  }
  return
}

// CHECK-LABEL: func @beside_a_product(
// CHECK:       call @hopt_nest_0(
func.func @beside_a_product(%x: memref<64xf64>, %y: memref<64xf64>) {
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xf64>
    %square = arith.mulf %a, %a : f64
    affine.store %square, %y[%i] : memref<64xf64>
  }
  return
}

func.func private @tick()

// CHECK-LABEL: func @beside_a_call(
// CHECK-NEXT:  affine.for %[[ROW:.*]] = 0 to 8
// CHECK-NEXT:    call @hopt_nest_1(%arg0, %[[ROW]])
// CHECK-NEXT:    call @tick()
func.func @beside_a_call(%x: memref<8x64xf64>) {
  affine.for %i = 0 to 8 {
    affine.for %j = 0 to 64 {
      %a = affine.load %x[%i, %j] : memref<8x64xf64>
      %square = arith.mulf %a, %a : f64
      affine.store %square, %x[%i, %j] : memref<8x64xf64>
    }
    // expected-remark @+1 {{the loops around this op are left alone: 'func.call' of @tick may touch any memory}}
    func.call @tick() : () -> ()
  }
  return
}
