memref.global constant @table : memref<4xi32> = dense<[1, 2, 3, 4]>

func.func @double(%A: memref<16xf32>) {
  affine.for %i = 0 to 16 {
    %a = affine.load %A[%i] : memref<16xf32>
    %sum = arith.addf %a, %a : f32
    affine.store %sum, %A[%i] : memref<16xf32>
  }
  return
}

func.func @same(%a: f32) -> f32 {
  return %a : f32
}
