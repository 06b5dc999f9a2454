// RUN: hopt-opt %s --cpu haswell -hopt -hopt-copy -hopt-vect -hopt-unroll -hopt-scalrep -hopt-prefetch | FileCheck %s
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-prefetch --verify-diagnostics > /dev/null

// C's tile before the k loop, and inside it a line of the next panel.
// CHECK-LABEL:   func private @hopt_matmul_0
// CHECK-COUNT-6: affine.prefetch %arg2{{.*}} write
// CHECK:         affine.for {{.*}} iter_args
// CHECK-NEXT:    affine.prefetch %alloc{{.*}} read, locality<2>
// CHECK:         vector.fma
func.func @large(%A: memref<960x1024xf64>, %B: memref<1024x1024xf64>, %C: memref<960x1024xf64>) {
  hop.matmul %A, %B, %C {M_C = 48, K_C = 256, N_C = 1024, M_R = 6, N_R = 8, K_U = 4}
    : (memref<960x1024xf64>, memref<1024x1024xf64>, memref<960x1024xf64>)
  return
}

// expected-remark @+2 {{nothing is prefetched: the operands fit in L2}}
func.func @small(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// expected-remark @+2 {{nothing is prefetched: the loops are not tiled}}
func.func @untiled(%A: memref<900x900xf64>, %B: memref<900x900xf64>, %C: memref<900x900xf64>) {
  hop.matmul %A, %B, %C
    : (memref<900x900xf64>, memref<900x900xf64>, memref<900x900xf64>)
  return
}
