// RUN: hopt-opt %s --cpu haswell -hopt-vect --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @arguments(
// CHECK:       memref.extract_aligned_pointer_as_index %arg0
// CHECK:       memref.extract_aligned_pointer_as_index %arg1
// CHECK:       scf.if
// CHECK-NEXT:    call @hopt_nest_0(%arg0, %arg1)
// CHECK-NEXT:  } else {
// CHECK-NEXT:    call @hopt_nest_0_original(%arg0, %arg1)
func.func @arguments(%x: memref<64xf64>, %y: memref<64xf64>) {
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xf64>
    affine.store %a, %y[%i] : memref<64xf64>
  }
  return
}

// CHECK-LABEL: func @promised(
// CHECK-NEXT:  call @hopt_nest_1(%arg0, %arg1)
// CHECK-NEXT:  return
func.func @promised(%x: memref<64xf64>, %y: memref<64xf64> {llvm.noalias}) {
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xf64>
    affine.store %a, %y[%i] : memref<64xf64>
  }
  return
}

// CHECK-LABEL: func @allocated(
// CHECK-NEXT:  memref.alloc
// CHECK-NEXT:  call @hopt_nest_2(
// CHECK-NEXT:  return
func.func @allocated(%x: memref<64xf64>) -> memref<64xf64> {
  %y = memref.alloc() : memref<64xf64>
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xf64>
    affine.store %a, %y[%i] : memref<64xf64>
  }
  return %y : memref<64xf64>
}

// Either value may be the allocation.
// CHECK-LABEL: func @selected(
// CHECK:       scf.if
// CHECK-NEXT:    call @hopt_nest_3(
func.func @selected(%x: memref<64xf64>, %which: i1) -> memref<64xf64> {
  %y = memref.alloc() : memref<64xf64>
  %either = arith.select %which, %x, %y : memref<64xf64>
  affine.for %i = 0 to 63 {
    %a = affine.load %either[%i] : memref<64xf64>
    affine.store %a, %y[%i + 1] : memref<64xf64>
  }
  return %y : memref<64xf64>
}
