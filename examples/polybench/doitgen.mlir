// Multiplies each row of A by the matrix C, in place, by way of one scratch row
func.func @main(%A: memref<150x140x160xf64>, %C: memref<160x160xf64>, %sum: memref<160xf64>) {
  %zero = arith.constant 0.0 : f64
  affine.for %r = 0 to 150 {
    affine.for %q = 0 to 140 {
      affine.for %p = 0 to 160 {
        affine.store %zero, %sum[%p] : memref<160xf64>
        affine.for %s = 0 to 160 {
          %a = affine.load %A[%r, %q, %s] : memref<150x140x160xf64>
          %c = affine.load %C[%s, %p] : memref<160x160xf64>
          %term = arith.mulf %a, %c : f64
          %old = affine.load %sum[%p] : memref<160xf64>
          %new = arith.addf %old, %term : f64
          affine.store %new, %sum[%p] : memref<160xf64>
        }
      }
      affine.for %p = 0 to 160 {
        %total = affine.load %sum[%p] : memref<160xf64>
        affine.store %total, %A[%r, %q, %p] : memref<150x140x160xf64>
      }
    }
  }
  return
}
