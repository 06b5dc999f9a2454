// RUN: hopt-opt %s -hopt --mlir-print-local-scope | FileCheck %s
// RUN: hopt-opt %s -hopt | mlir-opt -o /dev/null
// RUN: hopt-opt %s -hopt | hopt-run -e skewed --verify
// RUN: hopt-opt %s -hopt | hopt-run -e ragged --verify

// With no attribute of ours, the loops are the plain three.
// CHECK-LABEL: func private @hopt_matmul_0
// CHECK-SAME:  hopt.operations = 210
// CHECK-NEXT:  affine.for %[[I:.*]] = 0 to 5
// CHECK-NEXT:    affine.for %[[J:.*]] = 0 to 3
// CHECK-NEXT:      affine.for %[[K:.*]] = 0 to 7
// CHECK-NEXT:        affine.load %arg0[%[[I]], %[[K]]]
// CHECK-NEXT:        affine.load %arg1[%[[K]], %[[J]]]
// CHECK:             affine.store %{{.*}}, %arg2[%[[I]], %[[J]]]
// CHECK-LABEL: func @plain
// CHECK-NEXT:  call @hopt_matmul_0(%arg0, %arg1, %arg2)
func.func @plain(%A: memref<5x7xf64>, %B: memref<7x3xf64>, %C: memref<5x3xf64>) {
  hop.matmul %A, %B, %C {unrelated = 1}
    : (memref<5x7xf64>, memref<7x3xf64>, memref<5x3xf64>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_1
// CHECK-NEXT:  affine.for %[[JC:.*]] = 0 to 2
// CHECK-NEXT:   affine.for %[[PC:.*]] = 0 to 3
// CHECK-NEXT:    affine.for %[[IC:.*]] = 0 to 5
// CHECK-NEXT:     affine.for %[[JR:.*]] = 0 to 4
// CHECK-NEXT:      affine.for %[[IR:.*]] = 0 to 4
// CHECK-NEXT:       affine.for %[[K:.*]] = 0 to 32
// CHECK-NEXT:        affine.for %[[J:.*]] = 0 to 8
// CHECK-NEXT:         affine.for %[[I:.*]] = 0 to 4
// CHECK-NEXT:          affine.load %arg0[%[[IC]] * 16 + %[[IR]] * 4 + %[[I]], %[[PC]] * 32 + %[[K]]]
// CHECK:            } {hopt.role = "depth", hopt.unroll = 2 : i64}
func.func @blis_order(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}

// No tile divides another, or a size.
// CHECK-LABEL: func private @hopt_matmul_2
// CHECK:       affine.for %{{.*}} = 0 to min affine_map<(d0) -> (7, d0 * -7 + 19)>
func.func @ragged(%A: memref<23x19xf32>, %B: memref<19x29xf32>, %C: memref<23x29xf32>) {
  hop.matmul %A, %B, %C {M_C = 10, K_C = 7, N_C = 11, M_R = 3, N_R = 4}
    : (memref<23x19xf32>, memref<19x29xf32>, memref<23x29xf32>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_3
// CHECK-NEXT:  affine.for %{{.*}} = 0 to 23
// CHECK:       affine.for %{{.*}} = {{.*}}max
func.func @skewed(%A: memref<11x7xf64>, %B: memref<7x13xf64>, %C: memref<11x13xf64>) {
  hop.matmul %A, %B, %C {schedule = (i, j, k) -> (i + j, k, j)}
    : (memref<11x7xf64>, memref<7x13xf64>, memref<11x13xf64>)
  return
}

// Sizes are compared before anything is written.
// CHECK-LABEL: func @dynamic
// CHECK-COUNT-3: cf.assert
// CHECK-NEXT:    call @hopt_matmul_4
func.func @dynamic(%A: memref<?x?xf64>, %B: memref<?x?xf64>, %C: memref<?x?xf64>) {
  hop.matmul %A, %B, %C {K_U = 2}
    : (memref<?x?xf64>, memref<?x?xf64>, memref<?x?xf64>)
  return
}
