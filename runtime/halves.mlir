// The conversions of 16-bit floats that LLVM's code generator calls on x86. They belong to the C
// compiler's own library, where only recent ones have them. Each rounds to the nearest, ties to even.

// The calls appear only after the optimizer has run, and this keeps the routines until then.
llvm.mlir.global appending @llvm.compiler.used() {section = "llvm.metadata"} : !llvm.array<5 x ptr> {
  %list0 = llvm.mlir.poison : !llvm.array<5 x ptr>
  %routine0 = llvm.mlir.addressof @__truncsfbf2 : !llvm.ptr
  %list1 = llvm.insertvalue %routine0, %list0[0] : !llvm.array<5 x ptr>
  %routine1 = llvm.mlir.addressof @__truncdfbf2 : !llvm.ptr
  %list2 = llvm.insertvalue %routine1, %list1[1] : !llvm.array<5 x ptr>
  %routine2 = llvm.mlir.addressof @__truncsfhf2 : !llvm.ptr
  %list3 = llvm.insertvalue %routine2, %list2[2] : !llvm.array<5 x ptr>
  %routine3 = llvm.mlir.addressof @__truncdfhf2 : !llvm.ptr
  %list4 = llvm.insertvalue %routine3, %list3[3] : !llvm.array<5 x ptr>
  %routine4 = llvm.mlir.addressof @__extendhfsf2 : !llvm.ptr
  %list5 = llvm.insertvalue %routine4, %list4[4] : !llvm.array<5 x ptr>
  llvm.return %list5 : !llvm.array<5 x ptr>
}

// %bits without the last %count of them.
llvm.func internal @hopt_round_off(%bits: i32, %count: i32) -> i32 {
  %one = llvm.mlir.constant(1 : i32) : i32
  %kept = llvm.lshr %bits, %count : i32
  %is_odd = llvm.and %kept, %one : i32
  %unit = llvm.shl %one, %count : i32
  %almost_unit = llvm.sub %unit, %one : i32
  %almost_half = llvm.lshr %almost_unit, %one : i32
  %nudge = llvm.add %almost_half, %is_odd : i32
  %nudged = llvm.add %bits, %nudge : i32
  %rounded = llvm.lshr %nudged, %count : i32
  llvm.return %rounded : i32
}

// Cuts toward zero, and sets the last bit if that lost anything. Rounding the result once more then
// gives what rounding %x would.
llvm.func internal @hopt_round_to_odd(%x: f64) -> f32 {
  %near = llvm.fptrunc %x : f64 to f32
  %back = llvm.fpext %near : f32 to f64
  %wanted = llvm.bitcast %x : f64 to i64
  %found = llvm.bitcast %back : f64 to i64
  %is_beyond = llvm.icmp "ugt" %found, %wanted : i64
  %is_inexact = llvm.icmp "ne" %found, %wanted : i64
  %is_number = llvm.fcmp "ord" %x, %x : f64
  %bits = llvm.bitcast %near : f32 to i32
  %step = llvm.zext %is_beyond : i1 to i32
  %last = llvm.zext %is_inexact : i1 to i32
  %cut = llvm.sub %bits, %step : i32
  %odd = llvm.or %cut, %last : i32
  %chosen = llvm.select %is_number, %odd, %bits : i1, i32
  %result = llvm.bitcast %chosen : i32 to f32
  llvm.return %result : f32
}

llvm.func internal @__truncsfbf2(%x: f32) -> bf16 {
  %sixteen = llvm.mlir.constant(16 : i32) : i32
  %nan = llvm.mlir.constant(0x7fc0 : i32) : i32
  %bits = llvm.bitcast %x : f32 to i32
  %rounded = llvm.call @hopt_round_off(%bits, %sixteen) : (i32, i32) -> i32
  %is_number = llvm.fcmp "ord" %x, %x : f32
  %chosen = llvm.select %is_number, %rounded, %nan : i1, i32
  %low = llvm.trunc %chosen : i32 to i16
  %result = llvm.bitcast %low : i16 to bf16
  llvm.return %result : bf16
}

llvm.func internal @__truncdfbf2(%x: f64) -> bf16 {
  %odd = llvm.call @hopt_round_to_odd(%x) : (f64) -> f32
  %result = llvm.call @__truncsfbf2(%odd) : (f32) -> bf16
  llvm.return %result : bf16
}

llvm.func internal @__truncsfhf2(%x: f32) -> f16 {
  %thirteen = llvm.mlir.constant(13 : i32) : i32
  %sixteen = llvm.mlir.constant(16 : i32) : i32
  %unsigned = llvm.mlir.constant(0x7fffffff : i32) : i32
  %least_normal = llvm.mlir.constant(0x38800000 : i32) : i32
  %bias = llvm.mlir.constant(0x38000000 : i32) : i32
  %half_bits = llvm.mlir.constant(0x3f000000 : i32) : i32
  %infinity = llvm.mlir.constant(0x7c00 : i32) : i32
  %nan = llvm.mlir.constant(0x7e00 : i32) : i32
  %half = llvm.mlir.constant(0.5 : f32) : f32
  %bits = llvm.bitcast %x : f32 to i32
  %magnitude = llvm.and %bits, %unsigned : i32
  %rebiased = llvm.sub %magnitude, %bias : i32
  %rounded = llvm.call @hopt_round_off(%rebiased, %thirteen) : (i32, i32) -> i32
  %normal = llvm.intr.umin(%rounded, %infinity) : (i32, i32) -> i32
  // The last bit of 0.5 is worth what that of a subnormal f16 is, so the addition rounds for one.
  %small_bits = llvm.intr.umin(%magnitude, %least_normal) : (i32, i32) -> i32
  %small = llvm.bitcast %small_bits : i32 to f32
  %sum = llvm.fadd %small, %half : f32
  %sum_bits = llvm.bitcast %sum : f32 to i32
  %subnormal = llvm.sub %sum_bits, %half_bits : i32
  %is_subnormal = llvm.icmp "ult" %magnitude, %least_normal : i32
  %number = llvm.select %is_subnormal, %subnormal, %normal : i1, i32
  %is_number = llvm.fcmp "ord" %x, %x : f32
  %chosen = llvm.select %is_number, %number, %nan : i1, i32
  %high_sign = llvm.xor %bits, %magnitude : i32
  %sign = llvm.lshr %high_sign, %sixteen : i32
  %signed = llvm.or %chosen, %sign : i32
  %low = llvm.trunc %signed : i32 to i16
  %result = llvm.bitcast %low : i16 to f16
  llvm.return %result : f16
}

llvm.func internal @__truncdfhf2(%x: f64) -> f16 {
  %odd = llvm.call @hopt_round_to_odd(%x) : (f64) -> f32
  %result = llvm.call @__truncsfhf2(%odd) : (f32) -> f16
  llvm.return %result : f16
}

llvm.func internal @__extendhfsf2(%x: f16) -> f32 {
  %thirteen = llvm.mlir.constant(13 : i32) : i32
  %sixteen = llvm.mlir.constant(16 : i32) : i32
  %unsigned = llvm.mlir.constant(0x7fff : i32) : i32
  %least_normal = llvm.mlir.constant(0x400 : i32) : i32
  %infinity = llvm.mlir.constant(0x7c00 : i32) : i32
  %bias = llvm.mlir.constant(0x38000000 : i32) : i32
  %top_exponent = llvm.mlir.constant(0x7f800000 : i32) : i32
  %least = llvm.mlir.constant(0x33800000 : f32) : f32
  %low = llvm.bitcast %x : f16 to i16
  %bits = llvm.zext %low : i16 to i32
  %magnitude = llvm.and %bits, %unsigned : i32
  %fields = llvm.shl %magnitude, %thirteen : i32
  %normal = llvm.add %fields, %bias : i32
  %special = llvm.or %fields, %top_exponent : i32
  // A subnormal is a multiple of 2^-24.
  %multiple = llvm.sitofp %magnitude : i32 to f32
  %product = llvm.fmul %multiple, %least : f32
  %subnormal = llvm.bitcast %product : f32 to i32
  %is_subnormal = llvm.icmp "ult" %magnitude, %least_normal : i32
  %is_finite = llvm.icmp "ult" %magnitude, %infinity : i32
  %finite = llvm.select %is_subnormal, %subnormal, %normal : i1, i32
  %chosen = llvm.select %is_finite, %finite, %special : i1, i32
  %low_sign = llvm.xor %bits, %magnitude : i32
  %sign = llvm.shl %low_sign, %sixteen : i32
  %signed = llvm.or %chosen, %sign : i32
  %result = llvm.bitcast %signed : i32 to f32
  llvm.return %result : f32
}
