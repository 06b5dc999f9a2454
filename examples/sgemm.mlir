// C += A B in f32, on the paper's shape. K_U alone is set, so the tiles come from the planner.

func.func @sgemm(%A: memref<2088x2048xf32>, %B: memref<2048x2048xf32>, %C: memref<2088x2048xf32>) {
  hop.matmul %A, %B, %C {K_U = 4 : i32}
    : (memref<2088x2048xf32>, memref<2048x2048xf32>, memref<2088x2048xf32>)
  return
}

// Whole numbers from -8 to 8, in a pattern that differs for each seed.
func.func private @fill(%matrix: memref<?x2048xf32>, %seed: index) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %matrix, %c0 : memref<?x2048xf32>
  affine.for %i = 0 to %rows {
    affine.for %j = 0 to 2048 {
      %n = affine.apply affine_map<(i, j)[s] -> ((i * 131 + j * 71 + s) mod 1009 mod 17 - 8)>(%i, %j)[%seed]
      %integer = arith.index_cast %n : index to i32
      %value = arith.sitofp %integer : i32 to f32
      affine.store %value, %matrix[%i, %j] : memref<?x2048xf32>
    }
  }
  return
}

func.func @main() {
  %A = memref.alloc() {alignment = 64} : memref<2088x2048xf32>
  %B = memref.alloc() {alignment = 64} : memref<2048x2048xf32>
  %C = memref.alloc() {alignment = 64} : memref<2088x2048xf32>
  %a = memref.cast %A : memref<2088x2048xf32> to memref<?x2048xf32>
  %b = memref.cast %B : memref<2048x2048xf32> to memref<?x2048xf32>
  %c = memref.cast %C : memref<2088x2048xf32> to memref<?x2048xf32>
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  func.call @fill(%a, %c1) : (memref<?x2048xf32>, index) -> ()
  func.call @fill(%b, %c2) : (memref<?x2048xf32>, index) -> ()
  func.call @fill(%c, %c3) : (memref<?x2048xf32>, index) -> ()

  func.call @sgemm(%A, %B, %C) : (memref<2088x2048xf32>, memref<2048x2048xf32>, memref<2088x2048xf32>) -> ()

  memref.dealloc %A : memref<2088x2048xf32>
  memref.dealloc %B : memref<2048x2048xf32>
  memref.dealloc %C : memref<2088x2048xf32>
  return
}
