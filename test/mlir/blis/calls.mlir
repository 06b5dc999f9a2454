// REQUIRES: x86_64
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-blis | FileCheck %s
// RUN: hopt-opt %s -hopt -hopt-blis | hopt-run -e double --verify
// RUN: hopt-opt %s -hopt-auto -hopt -hopt-copy -hopt-blis -convert-std-to-llvm | hopt-run -e single --verify
// RUN: hopt-opt %s --cpu x86-64 -hopt -hopt-blis | hopt-run -e double --verify

// The pass re-tiles to the kernel's 6x8, and packs for it.
// CHECK-LABEL: func private @hopt_matmul_0
// CHECK-DAG:   memref.alloc() {{.*}}x32x6xf64>
// CHECK-DAG:   memref.alloc() {{.*}}x32x8xf64>
// CHECK-NOT:   arith.mulf
// CHECK:       call @hopt_blis_dgemm
func.func @double(%A: memref<67x71xf64>, %B: memref<71x53xf64>, %C: memref<67x53xf64>) {
  hop.matmul %A, %B, %C {M_C = 20, K_C = 32}
    : (memref<67x71xf64>, memref<71x53xf64>, memref<67x53xf64>)
  return
}

// CHECK: call @hopt_blis_sgemm
func.func @single(%A: memref<67x71xf32>, %B: memref<71x53xf32>, %C: memref<67x53xf32>) {
  hop.matmul %A, %B, %C {K_U = 4, alpha = 2.0, beta = 0.5}
    : (memref<67x71xf32>, memref<71x53xf32>, memref<67x53xf32>)
  return
}
