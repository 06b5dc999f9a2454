// Factors A into L U in place, without pivoting
#same = affine_map<(i) -> (i)>
func.func @main(%A: memref<2000x2000xf64>) {
  affine.for %i = 0 to 2000 {
    affine.for %j = 0 to #same(%i) {
      affine.for %k = 0 to #same(%j) {
        %l = affine.load %A[%i, %k] : memref<2000x2000xf64>
        %u = affine.load %A[%k, %j] : memref<2000x2000xf64>
        %term = arith.mulf %l, %u : f64
        %old = affine.load %A[%i, %j] : memref<2000x2000xf64>
        %new = arith.subf %old, %term : f64
        affine.store %new, %A[%i, %j] : memref<2000x2000xf64>
      }
      %rest = affine.load %A[%i, %j] : memref<2000x2000xf64>
      %pivot = affine.load %A[%j, %j] : memref<2000x2000xf64>
      %factor = arith.divf %rest, %pivot : f64
      affine.store %factor, %A[%i, %j] : memref<2000x2000xf64>
    }
    affine.for %j = #same(%i) to 2000 {
      affine.for %k = 0 to #same(%i) {
        %l = affine.load %A[%i, %k] : memref<2000x2000xf64>
        %u = affine.load %A[%k, %j] : memref<2000x2000xf64>
        %term = arith.mulf %l, %u : f64
        %old = affine.load %A[%i, %j] : memref<2000x2000xf64>
        %new = arith.subf %old, %term : f64
        affine.store %new, %A[%i, %j] : memref<2000x2000xf64>
      }
    }
  }
  return
}
