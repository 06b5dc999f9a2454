// RUN: hopt-opt %s --cpu haswell -hopt -hopt-vect -hopt-unroll -hopt-scalrep | FileCheck %s
// RUN: hopt-opt %s -hopt -hopt-scalrep | FileCheck %s --check-prefix=ALONE

// Eight sums are carried across k. Each vector of B is loaded once in a step, and C after the last.
// CHECK-LABEL:   func private @hopt_matmul_0
// CHECK:         %{{.*}}:8 = affine.for %{{.*}} = 0 to 32 iter_args
// CHECK-NOT:     %arg2
// CHECK-COUNT-2: affine.vector_load %arg1
// CHECK-NOT:     affine.vector_load
// CHECK:         affine.yield
// CHECK-COUNT-8: affine.vector_store %{{.*}}, %arg2

// By itself, the pass unrolls the tile first.
// ALONE-LABEL: func private @hopt_matmul_0
// ALONE:       %{{.*}}:32 = affine.for %{{.*}} = 0 to 32 iter_args
func.func @tile(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 1}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// A tile too small to hide the FMA's latency splits its sum.
// CHECK-LABEL: func private @hopt_matmul_1
// CHECK:       %{{.*}}:4 = affine.for {{.*}} iter_args
func.func @one_vector(%A: memref<1x400xf64>, %B: memref<400x4xf64>, %C: memref<1x4xf64>) {
  hop.matmul %A, %B, %C {K_C = 400, K_U = 4, M_R = 1, N_R = 4}
    : (memref<1x400xf64>, memref<400x4xf64>, memref<1x4xf64>)
  return
}
