func.func @add_one(%x: memref<?xf32>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %n = memref.dim %y, %c0 : memref<?xf32>
  affine.for %i = 0 to %n {
    %a = affine.load %x[%i] : memref<?xf32>
    %sum = arith.addf %a, %one : f32
    affine.store %sum, %y[%i] : memref<?xf32>
  }
  return
}

func.func @total(%x: memref<256xf32>, %sum: memref<f32>) {
  affine.for %i = 0 to 256 {
    %a = affine.load %x[%i] : memref<256xf32>
    %old = affine.load %sum[] : memref<f32>
    %new = arith.addf %old, %a : f32
    affine.store %new, %sum[] : memref<f32>
  }
  return
}
