// GEMM in one precision. `hopt build --blas` puts the precision's letter in place of the x of xgemm,
// and its type in place of the word in capitals.

!xgemm_by_rows = memref<?x?xREAL, strided<[?, 1]>>
!xgemm_by_columns = memref<?x?xREAL, strided<[1, ?]>>

func.func private @xgemm_cell(%pointer: !llvm.ptr) -> memref<REAL> {
  %blank = llvm.mlir.zero : !descriptor
  %partial = llvm.insertvalue %pointer, %blank[0] : !descriptor
  %descriptor = llvm.insertvalue %pointer, %partial[1] : !descriptor
  %cell = builtin.unrealized_conversion_cast %descriptor : !descriptor to memref<REAL>
  return %cell : memref<REAL>
}

// The product of row-major matrices.
func.func private @xgemm_multiply(%turns_a: i1, %turns_b: i1, %m32: i32, %n32: i32, %k32: i32, %alpha: REAL,
                                  %pa: !llvm.ptr, %lda32: i32, %pb: !llvm.ptr, %ldb32: i32, %beta: REAL,
                                  %pc: !llvm.ptr, %ldc32: i32) {
  %m = arith.index_cast %m32 : i32 to index
  %n = arith.index_cast %n32 : i32 to index
  %k = arith.index_cast %k32 : i32 to index
  %lda = arith.index_cast %lda32 : i32 to index
  %ldb = arith.index_cast %ldb32 : i32 to index
  %ldc = arith.index_cast %ldc32 : i32 to index
  %a = call @xgemm_cell(%pa) : (!llvm.ptr) -> memref<REAL>
  %b = call @xgemm_cell(%pb) : (!llvm.ptr) -> memref<REAL>
  %c = call @xgemm_cell(%pc) : (!llvm.ptr) -> memref<REAL>
  %C = memref.reinterpret_cast %c to offset: [0], sizes: [%m, %n], strides: [%ldc, 1] : memref<REAL> to !xgemm_by_rows
  scf.if %turns_a {
    scf.if %turns_b {
      %A = memref.reinterpret_cast %a to offset: [0], sizes: [%m, %k], strides: [1, %lda] : memref<REAL> to !xgemm_by_columns
      %B = memref.reinterpret_cast %b to offset: [0], sizes: [%k, %n], strides: [1, %ldb] : memref<REAL> to !xgemm_by_columns
      hop.matmul %A, %B, %C, %alpha, %beta : (!xgemm_by_columns, !xgemm_by_columns, !xgemm_by_rows, REAL, REAL)
    } else {
      %A = memref.reinterpret_cast %a to offset: [0], sizes: [%m, %k], strides: [1, %lda] : memref<REAL> to !xgemm_by_columns
      %B = memref.reinterpret_cast %b to offset: [0], sizes: [%k, %n], strides: [%ldb, 1] : memref<REAL> to !xgemm_by_rows
      hop.matmul %A, %B, %C, %alpha, %beta : (!xgemm_by_columns, !xgemm_by_rows, !xgemm_by_rows, REAL, REAL)
    }
  } else {
    scf.if %turns_b {
      %A = memref.reinterpret_cast %a to offset: [0], sizes: [%m, %k], strides: [%lda, 1] : memref<REAL> to !xgemm_by_rows
      %B = memref.reinterpret_cast %b to offset: [0], sizes: [%k, %n], strides: [1, %ldb] : memref<REAL> to !xgemm_by_columns
      hop.matmul %A, %B, %C, %alpha, %beta : (!xgemm_by_rows, !xgemm_by_columns, !xgemm_by_rows, REAL, REAL)
    } else {
      %A = memref.reinterpret_cast %a to offset: [0], sizes: [%m, %k], strides: [%lda, 1] : memref<REAL> to !xgemm_by_rows
      %B = memref.reinterpret_cast %b to offset: [0], sizes: [%k, %n], strides: [%ldb, 1] : memref<REAL> to !xgemm_by_rows
      hop.matmul %A, %B, %C, %alpha, %beta : (!xgemm_by_rows, !xgemm_by_rows, !xgemm_by_rows, REAL, REAL)
    }
  }
  return
}

// The column-major routine. %op_a and %op_b are 0 for no transposition, 1 for one, and else invalid.
// It returns the position of the first bad argument, or 0.
func.func private @xgemm_checked(%op_a: i32, %op_b: i32, %m: i32, %n: i32, %k: i32, %alpha: REAL,
                                 %a: !llvm.ptr, %lda: i32, %b: !llvm.ptr, %ldb: i32, %beta: REAL,
                                 %c: !llvm.ptr, %ldc: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %fault = call @first_fault(%op_a, %op_b, %m, %n, %k, %lda, %ldb, %ldc)
    : (i32, i32, i32, i32, i32, i32, i32, i32) -> i32
  %is_valid = arith.cmpi eq, %fault, %zero : i32
  %least = arith.minsi %m, %n : i32
  %has_cells = arith.cmpi sgt, %least, %zero : i32
  %has_work = arith.andi %is_valid, %has_cells : i1
  scf.if %has_work {
    %turns_a = arith.cmpi ne, %op_a, %zero : i32
    %turns_b = arith.cmpi ne, %op_b, %zero : i32
    // Read by rows, each matrix is its transpose, and C' = B' A'.
    func.call @xgemm_multiply(%turns_b, %turns_a, %n, %m, %k, %alpha, %b, %ldb, %a, %lda, %beta, %c, %ldc)
      : (i1, i1, i32, i32, i32, REAL, !llvm.ptr, i32, !llvm.ptr, i32, REAL, !llvm.ptr, i32) -> ()
  }
  return %fault : i32
}

llvm.mlir.global private constant @xgemm_fortran_name("XGEMM \00")
llvm.mlir.global private constant @xgemm_c_name("cblas_xgemm\00")

func.func @xgemm_(%transa: !llvm.ptr, %transb: !llvm.ptr, %pm: !llvm.ptr, %pn: !llvm.ptr, %pk: !llvm.ptr,
                  %palpha: !llvm.ptr, %a: !llvm.ptr, %plda: !llvm.ptr, %b: !llvm.ptr, %pldb: !llvm.ptr,
                  %pbeta: !llvm.ptr, %c: !llvm.ptr, %pldc: !llvm.ptr) {
  %op_a = call @op_of_letter(%transa) : (!llvm.ptr) -> i32
  %op_b = call @op_of_letter(%transb) : (!llvm.ptr) -> i32
  %m = llvm.load %pm : !llvm.ptr -> i32
  %n = llvm.load %pn : !llvm.ptr -> i32
  %k = llvm.load %pk : !llvm.ptr -> i32
  %lda = llvm.load %plda : !llvm.ptr -> i32
  %ldb = llvm.load %pldb : !llvm.ptr -> i32
  %ldc = llvm.load %pldc : !llvm.ptr -> i32
  %alpha = llvm.load %palpha : !llvm.ptr -> REAL
  %beta = llvm.load %pbeta : !llvm.ptr -> REAL
  %fault = call @xgemm_checked(%op_a, %op_b, %m, %n, %k, %alpha, %a, %lda, %b, %ldb, %beta, %c, %ldc)
    : (i32, i32, i32, i32, i32, REAL, !llvm.ptr, i32, !llvm.ptr, i32, REAL, !llvm.ptr, i32) -> i32
  %zero = arith.constant 0 : i32
  %is_faulty = arith.cmpi ne, %fault, %zero : i32
  scf.if %is_faulty {
    %name = llvm.mlir.addressof @xgemm_fortran_name : !llvm.ptr
    func.call @report_to_fortran(%name, %fault) : (!llvm.ptr, i32) -> ()
  }
  return
}

func.func @cblas_xgemm(%layout: i32, %transa: i32, %transb: i32, %m: i32, %n: i32, %k: i32, %alpha: REAL,
                       %a: !llvm.ptr, %lda: i32, %b: !llvm.ptr, %ldb: i32, %beta: REAL,
                       %c: !llvm.ptr, %ldc: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %row_major = arith.constant 101 : i32
  %by_rows = arith.cmpi eq, %layout, %row_major : i32
  %op_a = call @op_of_constant(%transa) : (i32) -> i32
  %op_b = call @op_of_constant(%transb) : (i32) -> i32
  %early = call @first_bad_constant(%layout, %op_a, %op_b) : (i32, i32, i32) -> i32
  %is_early = arith.cmpi ne, %early, %zero : i32
  %position = scf.if %is_early -> i32 {
    scf.yield %early : i32
  } else {
    %fault = scf.if %by_rows -> i32 {
      %found = func.call @xgemm_checked(%op_b, %op_a, %n, %m, %k, %alpha, %b, %ldb, %a, %lda, %beta, %c, %ldc)
        : (i32, i32, i32, i32, i32, REAL, !llvm.ptr, i32, !llvm.ptr, i32, REAL, !llvm.ptr, i32) -> i32
      scf.yield %found : i32
    } else {
      %found = func.call @xgemm_checked(%op_a, %op_b, %m, %n, %k, %alpha, %a, %lda, %b, %ldb, %beta, %c, %ldc)
        : (i32, i32, i32, i32, i32, REAL, !llvm.ptr, i32, !llvm.ptr, i32, REAL, !llvm.ptr, i32) -> i32
      scf.yield %found : i32
    }
    // The layout comes first here, so each position is one later.
    %shift = arith.minui %fault, %one : i32
    %shifted = arith.addi %fault, %shift : i32
    scf.yield %shifted : i32
  }
  %is_faulty = arith.cmpi ne, %position, %zero : i32
  scf.if %is_faulty {
    %name = llvm.mlir.addressof @xgemm_c_name : !llvm.ptr
    func.call @report_to_c(%name, %position, %by_rows) : (!llvm.ptr, i32, i1) -> ()
  }
  return
}
