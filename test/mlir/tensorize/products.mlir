// RUN: hopt-opt %s --cpu haswell -hopt -hopt-tensorize | FileCheck %s --check-prefixes=CHECK,PAIRS
// RUN: hopt-opt %s --cpu cascadelake -hopt -hopt-tensorize | FileCheck %s --check-prefixes=CHECK,FOURS
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-tensorize --verify-diagnostics > /dev/null

// CHECK-LABEL: func private @hopt_matmul_0
// PAIRS:       "hop.dot"{{.*}}cells = "i16*i16"
// FOURS:       "hop.dot"{{.*}}cells = "u8*i8"
func.func @mixed(%A: memref<48x64xi8>, %B: memref<64x64xi8>, %C: memref<48x64xi32>) {
  hop.matmul %A, %B, %C {M_C = 24, K_C = 32, N_C = 64, M_R = 4, N_R = 16, hopt.unsigned_a}
    : (memref<48x64xi8>, memref<64x64xi8>, memref<48x64xi32>)
  return
}

// A byte less its zero point needs nine bits.
// CHECK-LABEL: func private @hopt_matmul_1
// CHECK:       "hop.dot"{{.*}}cells = "i16*i16"
func.func @moved(%A: memref<48x64xi8>, %B: memref<64x64xi8>, %C: memref<48x64xi32>) {
  hop.matmul %A, %B, %C {M_C = 24, K_C = 32, N_C = 64, M_R = 4, N_R = 16, hopt.zero_point_b = 3}
    : (memref<48x64xi8>, memref<64x64xi8>, memref<48x64xi32>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_2
// CHECK-NOT:   hop.dot
// expected-remark @+2 {{is not tensorized: the loop does not start at a multiple of 2 in A}}
func.func @odd(%A: memref<48x64xi8>, %B: memref<64x64xi8>, %C: memref<48x64xi32>) {
  hop.matmul %A, %B, %C {M_C = 24, K_C = 31, N_C = 64, M_R = 4, N_R = 16}
    : (memref<48x64xi8>, memref<64x64xi8>, memref<48x64xi32>)
  return
}
