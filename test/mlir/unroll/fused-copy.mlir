// Dynamic sizes spare the edge tiles their unrolling. A full tile is no edge, though the first one,
// which also packs B, has more stores.
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-copy -hopt-vect -hopt-unroll | FileCheck %s

// CHECK: affine.vector_load %alloc{{.*}} * 4 + 3
func.func @main(%A: memref<?x?xf64>, %B: memref<?x?xf64>, %C: memref<?x?xf64>) {
  hop.matmul %A, %B, %C {M_R = 2, N_R = 8, M_C = 64, K_C = 128, N_C = 256, K_U = 4, hopt.pack_a = "never", hopt.pack_b = "fused"}
    : (memref<?x?xf64>, memref<?x?xf64>, memref<?x?xf64>)
  return
}
