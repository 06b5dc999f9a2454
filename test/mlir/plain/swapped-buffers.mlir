// The check of overlap that hopt puts around the inner nest is no op of the user's to remark on.
// RUN: hopt-opt %s -hopt-all --verify-diagnostics | FileCheck %s
// RUN: hopt run %s --verify
// CHECK: call @hopt_nest_0(

func.func @main(%A: memref<48x48xf64>, %X: memref<48x48xf64>, %Y: memref<48x48xf64>) {
  %last:2 = affine.for %t = 0 to 2 iter_args(%U = %X, %V = %Y) -> (memref<48x48xf64>, memref<48x48xf64>) {
    affine.for %i = 0 to 48 {
      affine.for %j = 0 to 48 {
        affine.for %k = 0 to 48 {
          %a = affine.load %A[%i, %k] : memref<48x48xf64>
          %u = affine.load %U[%k, %j] : memref<48x48xf64>
          %v = affine.load %V[%i, %j] : memref<48x48xf64>
          %term = arith.mulf %a, %u : f64
          %sum = arith.addf %v, %term : f64
          affine.store %sum, %V[%i, %j] : memref<48x48xf64>
        }
      }
    }
    affine.yield %V, %U : memref<48x48xf64>, memref<48x48xf64>
  }
  return
}
