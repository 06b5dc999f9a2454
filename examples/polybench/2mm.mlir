// D = alpha A B C + beta D, by way of T = alpha A B
func.func @main(
    %T: memref<800x900xf64>,
    %A: memref<800x1100xf64>,
    %B: memref<1100x900xf64>,
    %C: memref<900x1200xf64>,
    %D: memref<800x1200xf64>,
    %alpha: f64,
    %beta: f64) {
  %zero = arith.constant 0.0 : f64
  affine.for %i = 0 to 800 {
    affine.for %j = 0 to 900 {
      affine.store %zero, %T[%i, %j] : memref<800x900xf64>
      affine.for %k = 0 to 1100 {
        %a = affine.load %A[%i, %k] : memref<800x1100xf64>
        %scaled = arith.mulf %alpha, %a : f64
        %b = affine.load %B[%k, %j] : memref<1100x900xf64>
        %term = arith.mulf %scaled, %b : f64
        %old = affine.load %T[%i, %j] : memref<800x900xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %T[%i, %j] : memref<800x900xf64>
      }
    }
  }
  affine.for %i = 0 to 800 {
    affine.for %j = 0 to 1200 {
      %d = affine.load %D[%i, %j] : memref<800x1200xf64>
      %scaled = arith.mulf %d, %beta : f64
      affine.store %scaled, %D[%i, %j] : memref<800x1200xf64>
      affine.for %k = 0 to 900 {
        %t = affine.load %T[%i, %k] : memref<800x900xf64>
        %c = affine.load %C[%k, %j] : memref<900x1200xf64>
        %term = arith.mulf %t, %c : f64
        %old = affine.load %D[%i, %j] : memref<800x1200xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %D[%i, %j] : memref<800x1200xf64>
      }
    }
  }
  return
}
