// C = alpha A B + beta C
func.func @main(
    %C: memref<1000x1100xf64>,
    %A: memref<1000x1200xf64>,
    %B: memref<1200x1100xf64>,
    %alpha: f64,
    %beta: f64) {
  affine.for %i = 0 to 1000 {
    affine.for %j = 0 to 1100 {
      %c = affine.load %C[%i, %j] : memref<1000x1100xf64>
      %scaled = arith.mulf %c, %beta : f64
      affine.store %scaled, %C[%i, %j] : memref<1000x1100xf64>
    }
    affine.for %k = 0 to 1200 {
      affine.for %j = 0 to 1100 {
        %a = affine.load %A[%i, %k] : memref<1000x1200xf64>
        %scaled = arith.mulf %alpha, %a : f64
        %b = affine.load %B[%k, %j] : memref<1200x1100xf64>
        %term = arith.mulf %scaled, %b : f64
        %old = affine.load %C[%i, %j] : memref<1000x1100xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %C[%i, %j] : memref<1000x1100xf64>
      }
    }
  }
  return
}
