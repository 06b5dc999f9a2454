// Checks GEMM's arguments in the order of the reference BLAS, and reports a bad one as that does.
//
// It defines no handler, so a preloaded library takes none from the program or from its BLAS. One
// that finds none prints the reference's message and exits with status 1.

!descriptor = !llvm.struct<(ptr, ptr, i64)>

llvm.func extern_weak @xerbla_(!llvm.ptr, !llvm.ptr, i64)
llvm.func extern_weak @cblas_xerbla(i32, !llvm.ptr, !llvm.ptr, ...)
llvm.mlir.global extern_weak @RowMajorStrg() : i32
llvm.func @dprintf(i32, !llvm.ptr, ...) -> i32
llvm.func @exit(i32)
llvm.func @free(!llvm.ptr)
llvm.func @strdup(!llvm.ptr) -> !llvm.ptr
llvm.func @dl_iterate_phdr(!llvm.ptr, !llvm.ptr) -> i32
// A static program may lack these, and before glibc 2.34 so may one that opens no library.
llvm.func extern_weak @dlopen(!llvm.ptr, i32) -> !llvm.ptr
llvm.func extern_weak @dlsym(!llvm.ptr, !llvm.ptr) -> !llvm.ptr
llvm.func extern_weak @dlclose(!llvm.ptr) -> i32

llvm.mlir.global private constant @fortran_message(" ** On entry to %.5s parameter number %2d had an illegal value\0A\00")
llvm.mlir.global private constant @c_message("Parameter %d to routine %s was incorrect\0A\00")
llvm.mlir.global private constant @no_details("\00")
llvm.mlir.global private constant @fortran_handler("xerbla_\00")
llvm.mlir.global private constant @c_handler("cblas_xerbla\00")
llvm.mlir.global private constant @c_flag("RowMajorStrg\00")

// 0 for N, 1 for T or C, in either case, and else 2.
func.func private @op_of_letter(%pointer: !llvm.ptr) -> i32 {
  %letter = llvm.load %pointer : !llvm.ptr -> i8
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  cf.switch %letter : i8, [
    default: ^done(%two : i32),
    78: ^done(%zero : i32), 110: ^done(%zero : i32),
    84: ^done(%one : i32), 116: ^done(%one : i32), 67: ^done(%one : i32), 99: ^done(%one : i32)
  ]
^done(%op: i32):
  return %op : i32
}

// The same for CblasNoTrans, CblasTrans and CblasConjTrans.
func.func private @op_of_constant(%constant: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  cf.switch %constant : i32, [
    default: ^done(%two : i32), 111: ^done(%zero : i32), 112: ^done(%one : i32), 113: ^done(%one : i32)
  ]
^done(%op: i32):
  return %op : i32
}

// %position if %value is less than %least, and else %later.
func.func private @fault_if_less(%value: i32, %least: i32, %position: i32, %later: i32) -> i32 {
  %is_less = arith.cmpi slt, %value, %least : i32
  %fault = arith.select %is_less, %position, %later : i32
  return %fault : i32
}

func.func private @first_fault(%op_a: i32, %op_b: i32, %m: i32, %n: i32, %k: i32,
                               %lda: i32, %ldb: i32, %ldc: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %c5 = arith.constant 5 : i32
  %c8 = arith.constant 8 : i32
  %c10 = arith.constant 10 : i32
  %c13 = arith.constant 13 : i32
  %keeps_a = arith.cmpi eq, %op_a, %c0 : i32
  %keeps_b = arith.cmpi eq, %op_b, %c0 : i32
  %rows_a = arith.select %keeps_a, %m, %k : i32
  %rows_b = arith.select %keeps_b, %k, %n : i32
  %least_a = arith.maxsi %rows_a, %c1 : i32
  %least_b = arith.maxsi %rows_b, %c1 : i32
  %least_c = arith.maxsi %m, %c1 : i32
  %from13 = call @fault_if_less(%ldc, %least_c, %c13, %c0) : (i32, i32, i32, i32) -> i32
  %from10 = call @fault_if_less(%ldb, %least_b, %c10, %from13) : (i32, i32, i32, i32) -> i32
  %from8 = call @fault_if_less(%lda, %least_a, %c8, %from10) : (i32, i32, i32, i32) -> i32
  %from5 = call @fault_if_less(%k, %c0, %c5, %from8) : (i32, i32, i32, i32) -> i32
  %from4 = call @fault_if_less(%n, %c0, %c4, %from5) : (i32, i32, i32, i32) -> i32
  %from3 = call @fault_if_less(%m, %c0, %c3, %from4) : (i32, i32, i32, i32) -> i32
  %from2 = call @fault_if_less(%c1, %op_b, %c2, %from3) : (i32, i32, i32, i32) -> i32
  %from1 = call @fault_if_less(%c1, %op_a, %c1, %from2) : (i32, i32, i32, i32) -> i32
  return %from1 : i32
}

func.func private @first_bad_constant(%layout: i32, %op_a: i32, %op_b: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %row_major = arith.constant 101 : i32
  %column_major = arith.constant 102 : i32
  %from3 = call @fault_if_less(%c1, %op_b, %c3, %c0) : (i32, i32, i32, i32) -> i32
  %from2 = call @fault_if_less(%c1, %op_a, %c2, %from3) : (i32, i32, i32, i32) -> i32
  %high = call @fault_if_less(%column_major, %layout, %c1, %from2) : (i32, i32, i32, i32) -> i32
  %from1 = call @fault_if_less(%layout, %row_major, %c1, %high) : (i32, i32, i32, i32) -> i32
  return %from1 : i32
}

// For dl_iterate_phdr. %search holds how many libraries to pass over, and then gets a copy of the
// next one's path. The loader is locked meanwhile, so nothing can be opened here.
llvm.func internal @copy_path(%library: !llvm.ptr, %size: i64, %search: !llvm.ptr) -> i32 {
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %left = llvm.load %search : !llvm.ptr -> i64
  %fewer = llvm.sub %left, %one : i64
  llvm.store %fewer, %search : i64, !llvm.ptr
  %is_wanted = llvm.icmp "eq" %left, %zero : i64
  llvm.cond_br %is_wanted, ^wanted, ^done
^wanted:
  %field = llvm.getelementptr %library[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %path = llvm.load %field : !llvm.ptr -> !llvm.ptr
  %copy = llvm.call @strdup(%path) : (!llvm.ptr) -> !llvm.ptr
  llvm.store %copy, %search : !llvm.ptr, !llvm.ptr
  llvm.br ^done
^done:
  %stops = llvm.zext %is_wanted : i1 to i32
  llvm.return %stops : i32
}

// %linked, which is a weak reference to %name. That was bound when this library was loaded, so if it
// is null, those that are loaded by now are asked in order. The first is the program, with all that
// is global; Python and the like open theirs locally.
llvm.func internal @find_symbol(%linked: !llvm.ptr, %name: !llvm.ptr) -> !llvm.ptr attributes {no_inline} {
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %search = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  %open = llvm.mlir.addressof @dlopen : !llvm.ptr
  %look_up = llvm.mlir.addressof @dlsym : !llvm.ptr
  %close = llvm.mlir.addressof @dlclose : !llvm.ptr
  %opens = llvm.icmp "ne" %open, %null : !llvm.ptr
  %looks_up = llvm.icmp "ne" %look_up, %null : !llvm.ptr
  %closes = llvm.icmp "ne" %close, %null : !llvm.ptr
  %opens_and_closes = llvm.and %opens, %closes : i1
  %has_loader = llvm.and %opens_and_closes, %looks_up : i1
  llvm.cond_br %has_loader, ^test(%linked, %zero : !llvm.ptr, i64), ^done(%linked : !llvm.ptr)
^test(%found: !llvm.ptr, %number: i64):
  %is_found = llvm.icmp "ne" %found, %null : !llvm.ptr
  llvm.cond_br %is_found, ^done(%found : !llvm.ptr), ^walk
^walk:
  llvm.store %number, %search : i64, !llvm.ptr
  %next = llvm.add %number, %one : i64
  %callback = llvm.mlir.addressof @copy_path : !llvm.ptr
  %stopped = llvm.call @dl_iterate_phdr(%callback, %search) : (!llvm.ptr, !llvm.ptr) -> i32
  %exists = llvm.trunc %stopped : i32 to i1
  llvm.cond_br %exists, ^open, ^done(%null : !llvm.ptr)
^open:
  // RTLD_LAZY and RTLD_NOLOAD.
  %mode = llvm.mlir.constant(5 : i32) : i32
  %path = llvm.load %search : !llvm.ptr -> !llvm.ptr
  %library = llvm.call @dlopen(%path, %mode) : (!llvm.ptr, i32) -> !llvm.ptr
  llvm.call @free(%path) : (!llvm.ptr) -> ()
  %is_open = llvm.icmp "ne" %library, %null : !llvm.ptr
  llvm.cond_br %is_open, ^ask, ^test(%null, %next : !llvm.ptr, i64)
^ask:
  %symbol = llvm.call @dlsym(%library, %name) : (!llvm.ptr, !llvm.ptr) -> !llvm.ptr
  %closed = llvm.call @dlclose(%library) : (!llvm.ptr) -> i32
  llvm.br ^test(%symbol, %next : !llvm.ptr, i64)
^done(%address: !llvm.ptr):
  llvm.return %address : !llvm.ptr
}

func.func private @report_to_fortran(%name: !llvm.ptr, %position: i32) {
  %one = arith.constant 1 : i32
  %slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %linked_handler = llvm.mlir.addressof @xerbla_ : !llvm.ptr
  %handler_name = llvm.mlir.addressof @fortran_handler : !llvm.ptr
  %handler = llvm.call @find_symbol(%linked_handler, %handler_name) : (!llvm.ptr, !llvm.ptr) -> !llvm.ptr
  %has_handler = llvm.icmp "ne" %handler, %null : !llvm.ptr
  scf.if %has_handler {
    %length = arith.constant 6 : i64
    llvm.store %position, %slot : i32, !llvm.ptr
    llvm.call %handler(%name, %slot, %length) : !llvm.ptr, (!llvm.ptr, !llvm.ptr, i64) -> ()
  } else {
    %stderr = arith.constant 2 : i32
    %message = llvm.mlir.addressof @fortran_message : !llvm.ptr
    %written = llvm.call @dprintf(%stderr, %message, %name, %position) vararg(!llvm.func<i32 (i32, ptr, ...)>)
      : (i32, !llvm.ptr, !llvm.ptr, i32) -> i32
    llvm.call @exit(%one) : (i32) -> ()
  }
  return
}

// A row-major call is checked as a column-major one, with M and N, and A and B, changing places.
func.func private @position_by_rows(%position: i32) -> i32 {
  %c4 = arith.constant 4 : i32
  %c5 = arith.constant 5 : i32
  %c9 = arith.constant 9 : i32
  %c11 = arith.constant 11 : i32
  cf.switch %position : i32, [
    default: ^done(%position : i32),
    4: ^done(%c5 : i32), 5: ^done(%c4 : i32), 9: ^done(%c11 : i32), 11: ^done(%c9 : i32)
  ]
^done(%own: i32):
  return %own : i32
}

// The reference's handler undoes that exchange itself, when its flag RowMajorStrg is set. Where there
// is no such flag, the handler gets the position as the caller sees it.
func.func private @report_to_c(%name: !llvm.ptr, %position: i32, %by_rows: i1) {
  %zero = arith.constant 0 : i32
  %null = llvm.mlir.zero : !llvm.ptr
  %exchanged = call @position_by_rows(%position) : (i32) -> i32
  %own = arith.select %by_rows, %exchanged, %position : i32
  %linked_handler = llvm.mlir.addressof @cblas_xerbla : !llvm.ptr
  %handler_name = llvm.mlir.addressof @c_handler : !llvm.ptr
  %handler = llvm.call @find_symbol(%linked_handler, %handler_name) : (!llvm.ptr, !llvm.ptr) -> !llvm.ptr
  %has_handler = llvm.icmp "ne" %handler, %null : !llvm.ptr
  scf.if %has_handler {
    %linked_flag = llvm.mlir.addressof @RowMajorStrg : !llvm.ptr
    %flag_name = llvm.mlir.addressof @c_flag : !llvm.ptr
    %flag = llvm.call @find_symbol(%linked_flag, %flag_name) : (!llvm.ptr, !llvm.ptr) -> !llvm.ptr
    %has_flag = llvm.icmp "ne" %flag, %null : !llvm.ptr
    scf.if %has_flag {
      %value = arith.extui %by_rows : i1 to i32
      llvm.store %value, %flag : i32, !llvm.ptr
    }
    %reported = arith.select %has_flag, %position, %own : i32
    %details = llvm.mlir.addressof @no_details : !llvm.ptr
    llvm.call %handler(%reported, %name, %details) vararg(!llvm.func<void (i32, ptr, ptr, ...)>)
      : !llvm.ptr, (i32, !llvm.ptr, !llvm.ptr) -> ()
    scf.if %has_flag {
      llvm.store %zero, %flag : i32, !llvm.ptr
    }
  } else {
    %one = arith.constant 1 : i32
    %stderr = arith.constant 2 : i32
    %message = llvm.mlir.addressof @c_message : !llvm.ptr
    %written = llvm.call @dprintf(%stderr, %message, %own, %name) vararg(!llvm.func<i32 (i32, ptr, ...)>)
      : (i32, !llvm.ptr, i32, !llvm.ptr) -> i32
    llvm.call @exit(%one) : (i32) -> ()
  }
  return
}

