// RUN: hopt-opt %s -hopt --split-input-file --verify-diagnostics > /dev/null

func.func @same_value(%A: memref<8x8xf32>, %B: memref<8x8xf32>) {
  // expected-error @+1 {{has the same value as C and as A}}
  hop.matmul %A, %B, %A : (memref<8x8xf32>, memref<8x8xf32>, memref<8x8xf32>)
  return
}

// -----

func.func @times_its_transpose_into_itself(%B: memref<8x8xf32>) {
  %T = memref.transpose %B (i, j) -> (j, i) : memref<8x8xf32> to memref<8x8xf32, strided<[1, 8]>>
  // expected-error @+1 {{has a C that overlaps A}}
  hop.matmul %T, %T, %B : (memref<8x8xf32, strided<[1, 8]>>, memref<8x8xf32, strided<[1, 8]>>, memref<8x8xf32>)
  return
}

// -----

func.func @views_that_share_a_corner(%M: memref<8x8xf32>, %A: memref<4x4xf32>) {
  %B = memref.subview %M[0, 0] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 0>>
  %C = memref.subview %M[3, 3] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 27>>
  // expected-error @+1 {{has a C that overlaps B}}
  hop.matmul %A, %B, %C : (memref<4x4xf32>, memref<4x4xf32, strided<[8, 1], offset: 0>>, memref<4x4xf32, strided<[8, 1], offset: 27>>)
  return
}

// -----

func.func @rows_of_c_overlap(%A: memref<4x4xf32>, %B: memref<4x4xf32>, %C: memref<4x4xf32, strided<[2, 1]>>) {
  // expected-error @+1 {{has a C whose elements overlap each other}}
  hop.matmul %A, %B, %C : (memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32, strided<[2, 1]>>)
  return
}

// -----

func.func @views_side_by_side_are_fine(%M: memref<8x8xf32>) {
  %A = memref.subview %M[0, 0] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 0>>
  %C = memref.subview %M[0, 4] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 4>>
  hop.matmul %A, %A, %C : (memref<4x4xf32, strided<[8, 1], offset: 0>>, memref<4x4xf32, strided<[8, 1], offset: 0>>, memref<4x4xf32, strided<[8, 1], offset: 4>>)
  return
}
