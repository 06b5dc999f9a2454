// RUN: hopt-opt %s -hopt -hopt-unroll --verify-diagnostics | FileCheck %s

// A 2x3 tile, times K_U = 2, in one loop.
// CHECK-LABEL:   func private @hopt_matmul_0
// CHECK:         affine.for %{{.*}} = 0 to 5 {
// CHECK-NOT:     affine.for
// CHECK-COUNT-12: affine.store
// CHECK-NEXT:    } {hopt.role = "depth"}
func.func @tile(%A: memref<4x10xf64>, %B: memref<10x6xf64>, %C: memref<4x6xf64>) {
  hop.matmul %A, %B, %C {M_C = 4, K_C = 10, N_C = 6, M_R = 2, N_R = 3, K_U = 2}
    : (memref<4x10xf64>, memref<10x6xf64>, memref<4x6xf64>)
  return
}

// What K_U leaves of k runs in a loop of its own.
// CHECK-LABEL:   func private @hopt_matmul_1
// CHECK-COUNT-4: affine.store
// CHECK-NEXT:    } {hopt.role = "depth"
// CHECK-NEXT:    affine.for %{{.*}} = 8 to 11
func.func @rest(%A: memref<1x11xf64>, %B: memref<11x1xf64>, %C: memref<1x1xf64>) {
  hop.matmul %A, %B, %C {K_C = 11, K_U = 4}
    : (memref<1x11xf64>, memref<11x1xf64>, memref<1x1xf64>)
  return
}

// expected-remark @+2 {{nothing is unrolled: there is no register tile of constant size, and no K_U}}
func.func @untiled(%A: memref<9x9xf64>, %B: memref<9x9xf64>, %C: memref<9x9xf64>) {
  hop.matmul %A, %B, %C
    : (memref<9x9xf64>, memref<9x9xf64>, memref<9x9xf64>)
  return
}
