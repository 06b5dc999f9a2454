// G = (A B) (C D), by way of E = A B and F = C D
func.func @main(
    %E: memref<800x900xf64>,
    %A: memref<800x1000xf64>,
    %B: memref<1000x900xf64>,
    %F: memref<900x1100xf64>,
    %C: memref<900x1200xf64>,
    %D: memref<1200x1100xf64>,
    %G: memref<800x1100xf64>) {
  %zero = arith.constant 0.0 : f64
  affine.for %i = 0 to 800 {
    affine.for %j = 0 to 900 {
      affine.store %zero, %E[%i, %j] : memref<800x900xf64>
      affine.for %k = 0 to 1000 {
        %a = affine.load %A[%i, %k] : memref<800x1000xf64>
        %b = affine.load %B[%k, %j] : memref<1000x900xf64>
        %term = arith.mulf %a, %b : f64
        %old = affine.load %E[%i, %j] : memref<800x900xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %E[%i, %j] : memref<800x900xf64>
      }
    }
  }
  affine.for %i = 0 to 900 {
    affine.for %j = 0 to 1100 {
      affine.store %zero, %F[%i, %j] : memref<900x1100xf64>
      affine.for %k = 0 to 1200 {
        %a = affine.load %C[%i, %k] : memref<900x1200xf64>
        %b = affine.load %D[%k, %j] : memref<1200x1100xf64>
        %term = arith.mulf %a, %b : f64
        %old = affine.load %F[%i, %j] : memref<900x1100xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %F[%i, %j] : memref<900x1100xf64>
      }
    }
  }
  affine.for %i = 0 to 800 {
    affine.for %j = 0 to 1100 {
      affine.store %zero, %G[%i, %j] : memref<800x1100xf64>
      affine.for %k = 0 to 900 {
        %a = affine.load %E[%i, %k] : memref<800x900xf64>
        %b = affine.load %F[%k, %j] : memref<900x1100xf64>
        %term = arith.mulf %a, %b : f64
        %old = affine.load %G[%i, %j] : memref<800x1100xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %G[%i, %j] : memref<800x1100xf64>
      }
    }
  }
  return
}
