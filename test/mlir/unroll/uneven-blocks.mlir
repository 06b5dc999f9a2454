// RUN: hopt-opt %s --cpu haswell -hopt -hopt-vect -hopt-unroll | FileCheck %s

// An edge tile may end at a block's edge or at the matrix's. It is unrolled either way.
// CHECK:     hopt.role = "depth"
// CHECK-NOT: hopt.role = "register"
func.func @uneven(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  hop.matmul %A, %B, %C {hopt.resident = "B", M_C = 64, K_C = 256, N_C = 2048, M_R = 4, N_R = 24, K_U = 2}
    : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>)
  return
}
