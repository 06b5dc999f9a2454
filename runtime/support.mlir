// Routines that -convert-std-to-llvm copies into a module, so that its output needs libc alone.

llvm.func @malloc(i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)
llvm.func @write(i32, !llvm.ptr, i64) -> i64
llvm.func @exit(i32)
// Of runtime/guard.c. Only code that is called from hopt's own process has it.
llvm.func @hopt_leave(i32, !llvm.ptr, i64) -> i64
llvm.func @omp_get_max_threads() -> i32

llvm.mlir.global private constant @hopt_out_of_memory("error: out of memory: an allocation failed\0A")

// Unless `holds`, writes the message to standard error and exits with status 1.
llvm.func internal @hopt_require(%holds: i1, %message: !llvm.ptr, %length: i64) {
  llvm.cond_br %holds, ^done, ^fail
^fail:
  %stderr = llvm.mlir.constant(2 : i32) : i32
  %status = llvm.mlir.constant(1 : i32) : i32
  %written = llvm.call @write(%stderr, %message, %length) : (i32, !llvm.ptr, i64) -> i64
  llvm.call @exit(%status) : (i32) -> ()
  llvm.unreachable
^done:
  llvm.return
}

// What memref.alloc and memref.dealloc become. The memory is malloc's, so a caller may free it.
llvm.func internal @_mlir_memref_to_llvm_alloc(%bytes: i64) -> !llvm.ptr {
  %one = llvm.mlir.constant(1 : i64) : i64
  %some = llvm.intr.umax(%bytes, %one) : (i64, i64) -> i64
  %memory = llvm.call @malloc(%some) : (i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %holds = llvm.icmp "ne" %memory, %null : !llvm.ptr
  %message = llvm.mlir.addressof @hopt_out_of_memory : !llvm.ptr
  %length = llvm.mlir.constant(43 : i64) : i64
  llvm.call @hopt_require(%holds, %message, %length) : (i1, !llvm.ptr, i64) -> ()
  llvm.return %memory : !llvm.ptr
}

llvm.func internal @_mlir_memref_to_llvm_free(%memory: !llvm.ptr) {
  llvm.call @free(%memory) : (!llvm.ptr) -> ()
  llvm.return
}

// Each sets the thread's modes that flush subnormals as they are in %wanted, and returns the register
// as it was. The other modes stay, and so do the flags that arithmetic has raised.

// FTZ and DAZ, in MXCSR.
llvm.func internal @hopt_swap_flush_modes_x86_64(%wanted: i64) -> i64 {
  %one = llvm.mlir.constant(1 : i64) : i64
  %modes = llvm.mlir.constant(0x8040 : i32) : i32
  %slot = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  llvm.inline_asm has_side_effects "stmxcsr ($0)", "r,~{memory}" %slot : (!llvm.ptr) -> ()
  %old = llvm.load %slot : !llvm.ptr -> i32
  %low = llvm.trunc %wanted : i64 to i32
  %differing = llvm.xor %old, %low : i32
  %changed = llvm.and %differing, %modes : i32
  %new = llvm.xor %old, %changed : i32
  llvm.store %new, %slot : i32, !llvm.ptr
  llvm.inline_asm has_side_effects "ldmxcsr ($0)", "r,~{memory}" %slot : (!llvm.ptr) -> ()
  %was = llvm.zext %old : i32 to i64
  llvm.return %was : i64
}

// FZ, in FPCR.
llvm.func internal @hopt_swap_flush_modes_aarch64(%wanted: i64) -> i64 {
  %modes = llvm.mlir.constant(0x1000000 : i64) : i64
  %old = llvm.inline_asm has_side_effects "mrs $0, fpcr", "=r" : () -> i64
  %differing = llvm.xor %old, %wanted : i64
  %changed = llvm.and %differing, %modes : i64
  %new = llvm.xor %old, %changed : i64
  llvm.inline_asm has_side_effects "msr fpcr, $0", "r,~{memory}" %new : (i64) -> ()
  llvm.return %old : i64
}
