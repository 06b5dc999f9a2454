// RUN: hopt-opt %s -hopt-raise | FileCheck %s
// RUN: hopt-opt %s -hopt-all | hopt-run -e transposed --verify
// RUN: hopt-opt %s -hopt-all | hopt-run -e batch --verify
// RUN: hopt-opt %s -hopt-all | hopt-run -e generic --verify

// CHECK-LABEL: @named
// CHECK-NEXT:  linalg.fill
// CHECK-NEXT:  "hop.matmul"(%arg0, %arg1, %arg2)
func.func @named(%A: memref<?x7xf32>, %B: memref<7x3xf32>, %C: memref<?x3xf32>, %zero: f32) {
  linalg.fill ins(%zero : f32) outs(%C : memref<?x3xf32>)
  linalg.matmul ins(%A, %B : memref<?x7xf32>, memref<7x3xf32>) outs(%C : memref<?x3xf32>)
  return
}

// CHECK-LABEL: @transposed
// CHECK-NEXT:  %[[A:.*]] = memref.transpose %arg0
// CHECK-NEXT:  %[[B:.*]] = memref.transpose %arg1
// CHECK-NEXT:  "hop.matmul"(%[[A]], %[[B]], %arg2)
func.func @transposed(%A: memref<7x5xf64>, %B: memref<3x7xf64>, %C: memref<5x3xf64>) {
  linalg.matmul
    indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>]
    ins(%A, %B : memref<7x5xf64>, memref<3x7xf64>) outs(%C : memref<5x3xf64>)
  return
}

// CHECK-LABEL: @batch
// CHECK-NEXT:  "hop.matmul"
func.func @batch(%A: memref<2x5x7xi8>, %B: memref<2x7x3xi8>, %C: memref<2x5x3xi32>) {
  linalg.batch_matmul ins(%A, %B : memref<2x5x7xi8>, memref<2x7x3xi8>) outs(%C : memref<2x5x3xi32>)
  return
}

#product = {
  indexing_maps = [affine_map<(k, j, i) -> (i, k)>, affine_map<(k, j, i) -> (k, j)>, affine_map<(k, j, i) -> (i, j)>],
  iterator_types = ["reduction", "parallel", "parallel"]
}

// CHECK-LABEL: @generic
// CHECK-NEXT:  "hop.matmul"(%arg0, %arg1, %arg2)
func.func @generic(%A: memref<5x7xf32>, %B: memref<7x3xf32>, %C: memref<5x3xf32>) {
  linalg.generic #product ins(%A, %B : memref<5x7xf32>, memref<7x3xf32>) outs(%C : memref<5x3xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %term = arith.mulf %b, %a : f32
    %sum = arith.addf %term, %c : f32
    linalg.yield %sum : f32
  }
  return
}

// CHECK-LABEL: @other_sums_stay
// CHECK-NOT:   hop.matmul
func.func @other_sums_stay(%A: memref<5x7xf32>, %B: memref<7x3xf32>, %C: memref<5x3xf32>,
                           %P: memref<5x5xi8>, %Q: memref<5x5xi32>) {
  linalg.generic #product ins(%A, %B : memref<5x7xf32>, memref<7x3xf32>) outs(%C : memref<5x3xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %term = arith.mulf %a, %b : f32
    %rest = arith.subf %c, %term : f32
    linalg.yield %rest : f32
  }
  linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%P, %P : memref<5x5xi8>, memref<5x5xi8>) outs(%Q : memref<5x5xi32>)
  return
}
