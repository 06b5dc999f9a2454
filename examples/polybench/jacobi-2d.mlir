// Replaces each inner cell by the mean of itself and its neighbours, from A to B and back, many times
#last = affine_map<() -> (1300 - 1)>
func.func @main(%A: memref<1300x1300xf64>, %B: memref<1300x1300xf64>) {
  %fifth = arith.constant 0.2 : f64
  affine.for %t = 0 to 500 {
    affine.for %i = 1 to #last() {
      affine.for %j = 1 to #last() {
        %centre = affine.load %A[%i, %j] : memref<1300x1300xf64>
        %left = affine.load %A[%i, %j - 1] : memref<1300x1300xf64>
        %right = affine.load %A[%i, %j + 1] : memref<1300x1300xf64>
        %below = affine.load %A[%i + 1, %j] : memref<1300x1300xf64>
        %above = affine.load %A[%i - 1, %j] : memref<1300x1300xf64>
        %two = arith.addf %centre, %left : f64
        %three = arith.addf %two, %right : f64
        %four = arith.addf %three, %below : f64
        %five = arith.addf %four, %above : f64
        %mean = arith.mulf %fifth, %five : f64
        affine.store %mean, %B[%i, %j] : memref<1300x1300xf64>
      }
    }
    affine.for %i = 1 to #last() {
      affine.for %j = 1 to #last() {
        %centre = affine.load %B[%i, %j] : memref<1300x1300xf64>
        %left = affine.load %B[%i, %j - 1] : memref<1300x1300xf64>
        %right = affine.load %B[%i, %j + 1] : memref<1300x1300xf64>
        %below = affine.load %B[%i + 1, %j] : memref<1300x1300xf64>
        %above = affine.load %B[%i - 1, %j] : memref<1300x1300xf64>
        %two = arith.addf %centre, %left : f64
        %three = arith.addf %two, %right : f64
        %four = arith.addf %three, %below : f64
        %five = arith.addf %four, %above : f64
        %mean = arith.mulf %fifth, %five : f64
        affine.store %mean, %A[%i, %j] : memref<1300x1300xf64>
      }
    }
  }
  return
}
