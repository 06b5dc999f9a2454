// RUN: hopt-opt %s --cpu haswell -hopt-auto | FileCheck %s
// RUN: hopt-opt %s --cpu haswell -hopt-auto -o %t.once
// RUN: hopt-opt %t.once -hopt-auto | diff - %t.once
// RUN: hopt-opt %s --cpu haswell -hopt-auto --explain 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

// CHECK: hopt.cpu = "haswell"

// CHECK-LABEL: @large
// CHECK: {K_C = {{[0-9]+}} : i64, K_U = {{[0-9]+}} : i64, M_C = {{[0-9]+}} : i64, M_R = {{[0-9]+}} : i64, N_C = {{[0-9]+}} : i64, N_R = {{[0-9]+}} : i64
// CHECK-SAME: hopt.vectorize = "j"
// WHY:      remark: the plan for 2088x2048x2048 in f64 on haswell (AVX2)
// WHY-NEXT:   vectors: 4 lanes along j; along {{[ik]}}, it would take 1.{{[0-9]+}} times as long
// WHY-NEXT:   strategy:
// WHY:        register tile: {{.*}} of 16 registers, with 12 sums
// WHY:        L1: {{.*}} in 32 KiB
// WHY-NEXT:   L2: {{.*}} in 256 KiB
func.func @large(%A: memref<2088x2048xf64>, %B: memref<2048x2048xf64>, %C: memref<2088x2048xf64>) {
  hop.matmul %A, %B, %C
    : (memref<2088x2048xf64>, memref<2048x2048xf64>, memref<2088x2048xf64>)
  return
}

// CHECK-LABEL: @given_choices_stay
// CHECK: KC = 100 : i32
// CHECK-NOT: K_C =
// CHECK-SAME: M_R = 3 : i64
func.func @given_choices_stay(%A: memref<500x500xf64>, %B: memref<500x500xf64>, %C: memref<500x500xf64>) {
  hop.matmul %A, %B, %C {KC = 100 : i32, M_R = 3}
    : (memref<500x500xf64>, memref<500x500xf64>, memref<500x500xf64>)
  return
}

// CHECK-LABEL: @tiny
// CHECK: K_U = 5 {{.*}} hopt.pack_a = "never", hopt.pack_b = "never"
func.func @tiny(%A: memref<4x5xf32>, %B: memref<5x8xf32>, %C: memref<4x8xf32>) {
  hop.matmul %A, %B, %C
    : (memref<4x5xf32>, memref<5x8xf32>, memref<4x8xf32>)
  return
}

// CHECK-LABEL: @matrix_times_vector
// CHECK: hopt.pack_a = "never"{{.*}} hopt.vectorize = "k"
func.func @matrix_times_vector(%A: memref<3000x900xf32>, %B: memref<900x1xf32>, %C: memref<3000x1xf32>) {
  hop.matmul %A, %B, %C
    : (memref<3000x900xf32>, memref<900x1xf32>, memref<3000x1xf32>)
  return
}

// CHECK-LABEL: @dynamic
// CHECK: hopt.variants = [{{.*}}fallback, hopt.pack_a = "never", hopt.pack_b = "never"{{.*}}max_M = {{.*}}max_N =
// WHY: and for calls with M <= 16 and N <= 16 and K <= 16, or with {{.*}}, or when memory runs out
// WHY-NEXT: the direct plan
// WHY: and for calls with K <= 16
// WHY: and for calls with N <= 1
// WHY: and for calls with M <= 4
func.func @dynamic(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  hop.matmul %A, %B, %C
    : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>)
  return
}
