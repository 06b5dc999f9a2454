// RUN: hopt-opt %s --cpu haswell -hopt -hopt-copy --verify-diagnostics | FileCheck %s
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-vect -hopt-copy | FileCheck %s --check-prefix=VECTOR
// RUN: hopt-opt %s --cpu haswell -hopt -hopt-copy -hopt-vect | FileCheck %s --check-prefix=VECTOR

// The buffers are in the tile's order, and are allocated outside all loops.
// CHECK-LABEL: func private @hopt_matmul_0
// CHECK-NEXT:  %[[A:.*]] = memref.alloc() {alignment = 64 {{.*}} memref<4x32x4xf64>
// CHECK-NEXT:  %[[B:.*]] = memref.alloc() {alignment = 64 {{.*}} memref<4x32x8xf64>
// CHECK:       affine.store %{{.*}}, %[[B]][
// CHECK:       affine.store %{{.*}}, %[[A]][
// CHECK:       affine.load %[[A]][%{{.*}}, %[[K:.*]], %{{.*}}]
// CHECK-NEXT:  affine.load %[[B]][%{{.*}}, %[[K]], %{{.*}}]
// CHECK:       memref.dealloc %[[A]]
// CHECK-NEXT:  memref.dealloc %[[B]]
// CHECK-NEXT:  return

// In either order, both copies are vector code, and A is transposed in registers.
// VECTOR-LABEL: func private @hopt_matmul_0
// VECTOR:       affine.vector_load %arg1
// VECTOR:       affine.vector_load %arg0
// VECTOR:       vector.shuffle
// VECTOR:       vector.fma
func.func @blocked(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// The first tiles store what they load, and no loop only copies.
// CHECK-LABEL: func private @hopt_matmul_1
// CHECK-NOT:   "copy"
// CHECK:       affine.if
// CHECK:       %[[CELL:.*]] = affine.load %arg1
// CHECK-NEXT:  affine.store %[[CELL]], %alloc
// CHECK:       } else {
// CHECK:       affine.load %alloc
// expected-remark @+2 {{A is not packed: its attributes say so}}
func.func @fused(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2, hopt.pack_a = "never", hopt.pack_b = "fused"}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_2
// CHECK-NEXT:  memref.alloc() {{.*}}xf32>
// CHECK:       %[[WIDE:.*]] = arith.extf %{{.*}} : bf16 to f32
// CHECK-NEXT:  affine.store %[[WIDE]]
func.func @widened(%A: memref<80x96xbf16>, %B: memref<96x64xbf16>, %C: memref<80x64xf32>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xbf16>, memref<96x64xbf16>, memref<80x64xf32>)
  return
}

// expected-remark @+3 {{A is not packed: the loops are not tiled}}
// expected-remark @+2 {{B is not packed: the loops are not tiled}}
func.func @untiled(%A: memref<9x9xf64>, %B: memref<9x9xf64>, %C: memref<9x9xf64>) {
  hop.matmul %A, %B, %C
    : (memref<9x9xf64>, memref<9x9xf64>, memref<9x9xf64>)
  return
}
