// The covariance of the columns of data, which are first centred in place
#same = affine_map<(i) -> (i)>
func.func @main(%data: memref<1400x1200xf64>, %cov: memref<1200x1200xf64>, %mean: memref<1200xf64>) {
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %rows = arith.constant 1400.0 : f64
  %degrees = arith.subf %rows, %one : f64
  affine.for %j = 0 to 1200 {
    affine.store %zero, %mean[%j] : memref<1200xf64>
    affine.for %i = 0 to 1400 {
      %term = affine.load %data[%i, %j] : memref<1400x1200xf64>
      %old = affine.load %mean[%j] : memref<1200xf64>
      %new = arith.addf %old, %term : f64
      affine.store %new, %mean[%j] : memref<1200xf64>
    }
    %total = affine.load %mean[%j] : memref<1200xf64>
    %average = arith.divf %total, %rows : f64
    affine.store %average, %mean[%j] : memref<1200xf64>
  }
  affine.for %i = 0 to 1400 {
    affine.for %j = 0 to 1200 {
      %old = affine.load %data[%i, %j] : memref<1400x1200xf64>
      %average = affine.load %mean[%j] : memref<1200xf64>
      %new = arith.subf %old, %average : f64
      affine.store %new, %data[%i, %j] : memref<1400x1200xf64>
    }
  }
  affine.for %i = 0 to 1200 {
    affine.for %j = #same(%i) to 1200 {
      affine.store %zero, %cov[%i, %j] : memref<1200x1200xf64>
      affine.for %k = 0 to 1400 {
        %a = affine.load %data[%k, %i] : memref<1400x1200xf64>
        %b = affine.load %data[%k, %j] : memref<1400x1200xf64>
        %term = arith.mulf %a, %b : f64
        %old = affine.load %cov[%i, %j] : memref<1200x1200xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %cov[%i, %j] : memref<1200x1200xf64>
      }
      %total = affine.load %cov[%i, %j] : memref<1200x1200xf64>
      %result = arith.divf %total, %degrees : f64
      affine.store %result, %cov[%i, %j] : memref<1200x1200xf64>
      affine.store %result, %cov[%j, %i] : memref<1200x1200xf64>
    }
  }
  return
}
