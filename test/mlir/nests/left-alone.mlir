// A nest that cannot be changed stays exactly as it is, and a remark says why.
// RUN: hopt-opt %s -hopt-vect --verify-diagnostics > %t.mlir
// RUN: hopt-opt %s | diff - %t.mlir

func.func @recurrence(%x: memref<100xf64>) {
  // expected-remark @+1 {{the nest is not vectorized: it would break the read-after-write dependence on %arg0 at distance (1)}}
  affine.for %i = 1 to 100 {
    %before = affine.load %x[%i - 1] : memref<100xf64>
    %twice = arith.addf %before, %before : f64
    affine.store %twice, %x[%i] : memref<100xf64>
  }
  return
}

func.func @store_under_if(%x: memref<100xf64>, %limit: f64) {
  affine.for %i = 0 to 100 {
    %a = affine.load %x[%i] : memref<100xf64>
    %is_over = arith.cmpf ogt, %a, %limit : f64
    // expected-remark @+1 {{the nest is left alone: 'scf.if' has a condition that is not affine}}
    scf.if %is_over {
      affine.store %limit, %x[%i] : memref<100xf64>
    }
  }
  return
}

func.func private @log(f64)

func.func @call(%x: memref<100xf64>) {
  affine.for %i = 0 to 100 {
    %a = affine.load %x[%i] : memref<100xf64>
    // expected-remark @+1 {{the nest is left alone: 'func.call' of @log may touch any memory}}
    func.call @log(%a) : (f64) -> ()
  }
  return
}

func.func @gather(%x: memref<100xf64>, %places: memref<100xi32>, %y: memref<100xf64>) {
  affine.for %i = 0 to 100 {
    %place = affine.load %places[%i] : memref<100xi32>
    // expected-remark @+1 {{the loop IR cannot express this use of 'arith.index_cast'}}
    %at = arith.index_cast %place : i32 to index
    %a = memref.load %x[%at] : memref<100xf64>
    affine.store %a, %y[%i] : memref<100xf64>
  }
  return
}

func.func @division(%x: memref<100xi32>, %by: i32) {
  affine.for %i = 0 to 100 {
    %a = affine.load %x[%i] : memref<100xi32>
    // expected-remark @+1 {{'arith.divsi' may trap}}
    %quotient = arith.divsi %a, %by : i32
    affine.store %quotient, %x[%i] : memref<100xi32>
  }
  return
}

func.func @overlapping_views(%x: memref<100xf64>) {
  %tail = memref.subview %x[1] [99] [1] : memref<100xf64> to memref<99xf64, strided<[1], offset: 1>>
  // expected-remark @+1 {{%arg0 overlaps %subview, and one is written}}
  affine.for %i = 0 to 99 {
    %a = affine.load %x[%i] : memref<100xf64>
    affine.store %a, %tail[%i] : memref<99xf64, strided<[1], offset: 1>>
  }
  return
}

func.func @overlapping_rows(%x: memref<8x8xf64, strided<[4, 1]>>, %a: f64) {
  // expected-remark @+1 {{the cells of %arg0 overlap each other}}
  affine.for %i = 0 to 8 {
    affine.for %j = 0 to 8 {
      affine.store %a, %x[%i, %j] : memref<8x8xf64, strided<[4, 1]>>
    }
  }
  return
}

func.func @past_the_row(%x: memref<8x8xf64>, %a: f64) {
  // expected-remark @+1 {{it reaches outside the sizes of %arg0}}
  affine.for %j = 0 to 64 {
    affine.store %a, %x[0, %j] : memref<8x8xf64>
  }
  return
}

func.func @linearized(%x: memref<?xf64>, %n: index, %a: f64) {
  affine.for %i = 0 to %n {
    // expected-remark @+1 {{'affine.store' has an index that is not affine}}
    affine.store %a, %x[%i * symbol(%n)] : memref<?xf64>
  }
  return
}

func.func @misspelt_role(%x: memref<64xf64>, %a: f64) {
  // expected-remark @+1 {{has a hopt.role that is none of}}
  affine.for %i = 0 to 64 {
    affine.store %a, %x[%i] : memref<64xf64>
  } {hopt.role = "tiles"}
  return
}
