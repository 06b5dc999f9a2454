// C += A B, tiled by hand: blocks of 128 along k and 48 along i, around a 4x8 tile of C.
// The last block along i is short.

#at = affine_map<(x) -> (x)>
#depth = affine_map<(k0) -> (k0 + 128)>
#rows = affine_map<(i0) -> (i0 + 48, 500)>

func.func @main(%A: memref<500x512xf64>, %B: memref<512x480xf64>, %C: memref<500x480xf64>) {
  affine.for %k0 = 0 to 512 step 128 {
    affine.for %i0 = 0 to 500 step 48 {
      affine.for %j1 = 0 to 480 step 8 {
        affine.for %i1 = #at(%i0) to min #rows(%i0) step 4 {
          affine.for %k = #at(%k0) to #depth(%k0) {
            affine.for %i = 0 to 4 {
              affine.for %j = 0 to 8 {
                %a = affine.load %A[%i1 + %i, %k] : memref<500x512xf64>
                %b = affine.load %B[%k, %j1 + %j] : memref<512x480xf64>
                %product = arith.mulf %a, %b : f64
                %old = affine.load %C[%i1 + %i, %j1 + %j] : memref<500x480xf64>
                %new = arith.addf %old, %product : f64
                affine.store %new, %C[%i1 + %i, %j1 + %j] : memref<500x480xf64>
              }
            }
          }
        }
      }
    }
  }
  return
}
