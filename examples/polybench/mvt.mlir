// x1 += A y1, and x2 += A^T y2
func.func @main(
    %x1: memref<2000xf64>,
    %x2: memref<2000xf64>,
    %y1: memref<2000xf64>,
    %y2: memref<2000xf64>,
    %A: memref<2000x2000xf64>) {
  affine.for %i = 0 to 2000 {
    affine.for %j = 0 to 2000 {
      %a = affine.load %A[%i, %j] : memref<2000x2000xf64>
      %b = affine.load %y1[%j] : memref<2000xf64>
      %term = arith.mulf %a, %b : f64
      %old = affine.load %x1[%i] : memref<2000xf64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %x1[%i] : memref<2000xf64>
    }
  }
  affine.for %i = 0 to 2000 {
    affine.for %j = 0 to 2000 {
      %a = affine.load %A[%j, %i] : memref<2000x2000xf64>
      %b = affine.load %y2[%j] : memref<2000xf64>
      %term = arith.mulf %a, %b : f64
      %old = affine.load %x2[%i] : memref<2000xf64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %x2[%i] : memref<2000xf64>
    }
  }
  return
}
