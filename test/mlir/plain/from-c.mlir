// A C front end gives sizes as i32, rows of unknown number, and a variable as a memref of one cell.

// RUN: hopt-opt %s --cpu haswell -hopt-all --verify-diagnostics | FileCheck %s
// RUN: hopt-opt %s --cpu haswell -hopt-all --strict-loops 2>/dev/null | FileCheck %s --check-prefix=STRICT --implicit-check-not=fma
// RUN: hopt-opt %s -hopt-all | hopt-run --verify 2>&1 | FileCheck %s --check-prefix=VERIFIED
// RUN: hopt-opt %s -hopt-all --strict-loops | hopt-run --verify 2>&1 | FileCheck %s --check-prefix=VERIFIED
// VERIFIED: verified: 1 nest matches the reference

// CHECK-LABEL:   func private @hopt_nest_0(
// CHECK-COUNT-8: vector.fma {{.*}} vector<4xf64>
// CHECK-LABEL:   func private @hopt_nest_0_original(
// STRICT:        arith.mulf {{.*}} vector<4xf64>
func.func @product(%ni: i32, %nj: i32, %nk: i32, %A: memref<?x90xf64>, %B: memref<?x80xf64>, %C: memref<?x80xf64>) {
  %zero = arith.constant 0.0 : f64
  %sum = memref.alloca() : memref<f64>
  %m = arith.index_cast %ni : i32 to index
  %n = arith.index_cast %nj : i32 to index
  %depth = arith.index_cast %nk : i32 to index
  affine.for %i = 0 to %m {
    affine.for %j = 0 to %n {
      affine.store %zero, %sum[] : memref<f64>
      affine.for %k = 0 to %depth {
        %a = affine.load %A[%i, %k] : memref<?x90xf64>
        %b = affine.load %B[%k, %j] : memref<?x80xf64>
        %term = arith.mulf %a, %b : f64
        %old = affine.load %sum[] : memref<f64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %sum[] : memref<f64>
      }
      %total = affine.load %sum[] : memref<f64>
      affine.store %total, %C[%i, %j] : memref<?x80xf64>
    }
  }
  return
}

func.func @main(%A: memref<70x90xf64>, %B: memref<90x80xf64>, %C: memref<70x80xf64>) {
  %a = memref.cast %A : memref<70x90xf64> to memref<?x90xf64>
  %b = memref.cast %B : memref<90x80xf64> to memref<?x80xf64>
  %c = memref.cast %C : memref<70x80xf64> to memref<?x80xf64>
  %ni = arith.constant 67 : i32
  %nj = arith.constant 75 : i32
  %nk = arith.constant 89 : i32
  call @product(%ni, %nj, %nk, %a, %b, %c) : (i32, i32, i32, memref<?x90xf64>, memref<?x80xf64>, memref<?x80xf64>) -> ()
  return
}
