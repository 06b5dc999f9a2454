// RUN: hopt-opt %s --cpu haswell -hopt -hopt-vect --verify-diagnostics | FileCheck %s
// RUN: hopt-opt %s --cpu skylake-avx512 -hopt -hopt-vect | FileCheck %s --check-prefix=WIDE
// RUN: hopt-opt %s --cpu neoverse-n1 -hopt -hopt-vect | FileCheck %s --check-prefix=NARROW

// CHECK-LABEL: func private @hopt_matmul_0
// CHECK-NOT:   mask
// CHECK:       affine.vector_load %arg1{{.*}} vector<4xf64>
// CHECK:       vector.broadcast
// CHECK:       vector.fma
// CHECK-NEXT:  affine.vector_store
// WIDE:        vector.fma {{.*}} vector<8xf64>
// NARROW:      vector.fma {{.*}} vector<2xf64>
func.func @whole_tiles(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// The edge has a version of its own, and only that is masked.
// CHECK-LABEL: func private @hopt_matmul_1
// CHECK:       affine.if
// CHECK-NOT:   mask
// CHECK:       } else {
// CHECK:       vector.constant_mask [3]
// CHECK:       vector.maskedload %arg1
// CHECK:       vector.maskedstore %arg2
func.func @edge(%A: memref<80x96xf64>, %B: memref<96x67xf64>, %C: memref<80x67xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x67xf64>, memref<80x67xf64>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_2
// CHECK:       vector.reduction <add>
func.func @along_k(%A: memref<9x64xf64>, %B: memref<64x1xf64>, %C: memref<9x1xf64>) {
  hop.matmul %A, %B, %C {hopt.vectorize = "k"}
    : (memref<9x64xf64>, memref<64x1xf64>, memref<9x1xf64>)
  return
}

// expected-remark @+2 {{the product is not vectorized: no loop steps through its operands one element at a time}}
func.func @nothing_to_do(%A: memref<1x1xf64>, %B: memref<1x1xf64>, %C: memref<1x1xf64>) {
  hop.matmul %A, %B, %C
    : (memref<1x1xf64>, memref<1x1xf64>, memref<1x1xf64>)
  return
}
