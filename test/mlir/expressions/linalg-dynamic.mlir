// RUN: hopt run %s -e layer --size A_size0=13 --size A_size1=40 --size B_size0=40 --size bias_size0=50 --size D_size0=13 --scalar floor=0.25 --verify
// RUN: for n in 0 1 37; do hopt run %s -e in_place --size X_size0=$n --size X_size1=$n --size Y_size0=$n --size Y_size1=$n --verify || exit 1; done
// RUN: hopt run %s -e conv --size X_size0=3 --size Y_size0=3 --verify
// RUN: hopt run %s -e softmax --size X_size0=5 --size X_size1=19 --verify
// RUN: hopt-opt -hopt-operators --print-expression %s 2>&1 | FileCheck %s
// RUN: not hopt run %s -e conv --size X_size0=3 --size Y_size0=4 2>&1 | FileCheck %s --check-prefix=MISMATCH
// RUN: not hopt run %s -e conv 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// MISMATCH: linalg-dynamic.mlir:{{.*}} error: linalg ops have mismatched sizes
// UNKNOWN: error: no --input decides the size 'X_size0'; give it with --size X_size0=N

// The sizes that the ops take to be equal are one, and a static one stands for those that equal it.
// CHECK:      size n0
// CHECK-NEXT: size n1
// CHECK-NOT:  size
// CHECK:      t1[d0: n0, d1: 50] = sum[d2: n1] in0[d0, d2] * in1[d2, d1]
// CHECK:      output t2[d0: n0, d1: 50] = t1[d0, d1] + in2[d1]
// CHECK:      output {{.*}}[d0: n0, d1: n0] = exp(

// The ops stay, for the sizes past an expression's limit, and so does their temporary.
// CHECK-LABEL: func.func @layer
// CHECK-NOT:     memref.alloc
// CHECK:         scf.if
// CHECK:           call @hopt_operator_0(
// CHECK:         } else {
// CHECK-NEXT:      memref.alloc
// CHECK:           hopt.plain
// CHECK:           memref.dealloc
#id = affine_map<(i, j) -> (i, j)>
func.func @layer(%A: memref<?x?xf32>, %B: memref<?x50xf32>, %bias: memref<?xf32>, %D: memref<?x50xf32>, %floor: f32) {
  %zero = arith.constant 0.0 : f32
  %first = arith.constant 0 : index
  %rows = memref.dim %A, %first : memref<?x?xf32>
  %C = memref.alloc(%rows) : memref<?x50xf32>
  linalg.fill ins(%zero : f32) outs(%C : memref<?x50xf32>)
  linalg.matmul ins(%A, %B : memref<?x?xf32>, memref<?x50xf32>) outs(%C : memref<?x50xf32>)
  linalg.generic {indexing_maps = [#id, affine_map<(i, j) -> (j)>, #id], iterator_types = ["parallel", "parallel"]}
      ins(%C, %bias : memref<?x50xf32>, memref<?xf32>) outs(%D : memref<?x50xf32>) {
  ^bb0(%c: f32, %b: f32, %d: f32):
    %sum = arith.addf %c, %b : f32
    linalg.yield %sum : f32
  }
  memref.dealloc %C : memref<?x50xf32>
  linalg.generic {indexing_maps = [#id], iterator_types = ["parallel", "parallel"]} outs(%D : memref<?x50xf32>) {
  ^bb0(%d: f32):
    %raised = arith.maximumf %d, %floor : f32
    linalg.yield %raised : f32
  }
  return
}

func.func @in_place(%X: memref<?x?xf32>, %Y: memref<?x?xf32>) {
  linalg.transpose ins(%X : memref<?x?xf32>) outs(%Y : memref<?x?xf32>) permutation = [1, 0]
  linalg.add ins(%X, %Y : memref<?x?xf32>, memref<?x?xf32>) outs(%X : memref<?x?xf32>)
  linalg.exp ins(%X : memref<?x?xf32>) outs(%Y : memref<?x?xf32>)
  return
}

func.func @conv(%X: memref<?x11x11x5xf32>, %W: memref<3x3x5x9xf32>, %Y: memref<?x9x9x9xf32>) {
  linalg.conv_2d_nhwc_hwcf ins(%X, %W : memref<?x11x11x5xf32>, memref<3x3x5x9xf32>) outs(%Y : memref<?x9x9x9xf32>)
  return
}

func.func @softmax(%X: memref<?x?xf32>) {
  linalg.softmax dimension(1) ins(%X : memref<?x?xf32>) outs(%X : memref<?x?xf32>)
  return
}
