// y = A^T (A x), by way of t = A x
func.func @main(%A: memref<1900x2100xf64>, %x: memref<2100xf64>, %y: memref<2100xf64>, %t: memref<1900xf64>) {
  %zero = arith.constant 0.0 : f64
  affine.for %j = 0 to 2100 {
    affine.store %zero, %y[%j] : memref<2100xf64>
  }
  affine.for %i = 0 to 1900 {
    affine.store %zero, %t[%i] : memref<1900xf64>
    affine.for %j = 0 to 2100 {
      %a = affine.load %A[%i, %j] : memref<1900x2100xf64>
      %b = affine.load %x[%j] : memref<2100xf64>
      %term = arith.mulf %a, %b : f64
      %old = affine.load %t[%i] : memref<1900xf64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %t[%i] : memref<1900xf64>
    }
    affine.for %j = 0 to 2100 {
      %a = affine.load %A[%i, %j] : memref<1900x2100xf64>
      %b = affine.load %t[%i] : memref<1900xf64>
      %term = arith.mulf %a, %b : f64
      %old = affine.load %y[%j] : memref<2100xf64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %y[%j] : memref<2100xf64>
    }
  }
  return
}
