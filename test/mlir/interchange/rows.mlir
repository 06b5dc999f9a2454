// RUN: hopt-opt %s -hopt -hopt-interchange --verify-diagnostics -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: hopt-run %t.mlir -e plain --verify

// The loops i, j, k read B down its columns, so j goes inside k.
// CHECK-LABEL: func private @hopt_matmul_0
// CHECK-NEXT:  affine.for %{{.*}} = 0 to 4
// CHECK-NEXT:  affine.for %[[K:.*]] = 0 to 6
// CHECK-NEXT:  affine.for %[[J:.*]] = 0 to 5
// CHECK:       affine.load %arg1[%[[K]], %[[J]]]
func.func @plain(%A: memref<4x6xf64>, %B: memref<6x5xf64>, %C: memref<4x5xf64>) {
  hop.matmul %A, %B, %C : (memref<4x6xf64>, memref<6x5xf64>, memref<4x5xf64>)
  return
}

func.func @already_along_rows(%A: memref<4x6xf64>, %B: memref<6x5xf64>, %C: memref<4x5xf64>) {
  // expected-remark @+1 {{no swap would make fewer accesses jump}}
  hop.matmul %A, %B, %C {schedule = (i, j, k) -> (i, k, j)}
    : (memref<4x6xf64>, memref<6x5xf64>, memref<4x5xf64>)
  return
}
