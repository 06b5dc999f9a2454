// RUN: hopt-opt %s --cpu haswell -hopt-vect -hopt-unroll -hopt-scalrep 2>/dev/null | FileCheck %s --check-prefix=FREE
// RUN: hopt-opt %s --cpu haswell --strict-loops -hopt-vect -hopt-unroll -hopt-scalrep 2>%t.remarks \
// RUN:   | FileCheck %s --implicit-check-not=fma --implicit-check-not=fastmath
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// The module remembers the flag for later processes.
// RUN: hopt-opt %s --cpu haswell --strict-loops -hopt-unroll 2>/dev/null | hopt-opt --cpu haswell -hopt-all 2>/dev/null \
// RUN:   | FileCheck %s --check-prefix=LATER --implicit-check-not=fma --implicit-check-not=fastmath
// LATER: hopt.strict_loops

// Each lane has a sum of its own, so vectors keep the order.
// FREE-LABEL:  func private @hopt_nest_0(
// FREE:        vector.fma
// CHECK-LABEL: func private @hopt_nest_0(
// CHECK:       arith.mulf {{.*}} vector<4xf64>
// CHECK:       arith.addf {{.*}} vector<4xf64>
func.func @columns(%A: memref<64x64xf64>, %x: memref<64xf64>, %y: memref<64xf64>) {
  affine.for %k = 0 to 64 {
    affine.for %j = 0 to 64 {
      %a = affine.load %A[%k, %j] : memref<64x64xf64>
      %b = affine.load %x[%k] : memref<64xf64>
      %product = arith.mulf %a, %b : f64
      %old = affine.load %y[%j] : memref<64xf64>
      %new = arith.addf %old, %product : f64
      affine.store %new, %y[%j] : memref<64xf64>
    }
  }
  return
}

// FREE:      vector.reduction <add>, {{.*}} into f64
// CHECK-NOT: vector.reduction <add>, {{.*}} into f64
// REMARK:    strict.mlir:[[@LINE+2]]:3: remark: -hopt-vect: the nest is not vectorized: {{.*}}--strict-loops
func.func @floats(%x: memref<64xf64>, %sum: memref<f64>) {
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xf64>
    %old = affine.load %sum[] : memref<f64>
    %new = arith.addf %old, %a : f64
    affine.store %new, %sum[] : memref<f64>
  }
  return
}

// Integers have the same sum in any order.
// CHECK: vector.reduction <add>, {{.*}} into i32
func.func @integers(%x: memref<64xi32>, %sum: memref<i32>) {
  affine.for %i = 0 to 64 {
    %a = affine.load %x[%i] : memref<64xi32>
    %old = affine.load %sum[] : memref<i32>
    %new = arith.addi %old, %a : i32
    affine.store %new, %sum[] : memref<i32>
  }
  return
}
