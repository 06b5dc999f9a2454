// Products in several functions, inside loops, and on views whose sizes no affine map could name.
// RUN: hopt-opt %s -hopt-all | mlir-opt | hopt-run --verify 2>&1 | FileCheck %s
// RUN: hopt-opt %s -hopt -canonicalize -hopt-copy -cse -hopt-vect | hopt-run --verify 2>&1 | FileCheck %s

// CHECK: verified: 9 products match

!matrix = memref<37x37xf64>
!view = memref<?x?xf64, strided<[37, 1], offset: ?>>

func.func private @square(%A: !matrix, %C: !matrix, %alpha: f64) {
  hop.matmul %A, %A, %C, %alpha {beta = 0.0, K_U = 2} : (!matrix, !matrix, !matrix, f64)
  return
}

func.func @main(%A: !matrix, %B: !matrix, %C: !matrix) {
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %c37 = arith.constant 37 : index
  scf.for %start = %c0 to %c37 step %c5 {
    %size = arith.subi %c37, %start : index
    %a = memref.subview %A[%start, %start] [%size, %size] [1, 1] : !matrix to !view
    %b = memref.subview %B[%start, %start] [%size, %size] [1, 1] : !matrix to !view
    %c = memref.subview %C[%start, %start] [%size, %size] [1, 1] : !matrix to !view
    hop.matmul %a, %b, %c : (!view, !view, !view)
  }
  %half = arith.constant 0.5 : f64
  call @square(%C, %A, %half) : (!matrix, !matrix, f64) -> ()
  return
}
