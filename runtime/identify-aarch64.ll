; The implementer and the part number in MIDR_EL1, or 0 where Linux does not let programs read it.

declare i64 @getauxval(i64)

define internal i32 @hopt.identify() #0 {
  ; HWCAP_CPUID, of AT_HWCAP.
  %capabilities = call i64 @getauxval(i64 16)
  %bit = and i64 %capabilities, 2048
  %is_readable = icmp ne i64 %bit, 0
  br i1 %is_readable, label %read, label %unknown

unknown:
  ret i32 0

read:
  %register = call i64 asm sideeffect "mrs $0, MIDR_EL1", "=r"()
  %word = trunc i64 %register to i32
  %identity = and i32 %word, u0xff00fff0
  ret i32 %identity
}

; HWCAP_ASIMDDP, of AT_HWCAP, and HWCAP2_I8MM and HWCAP2_BF16, of AT_HWCAP2.
define internal i32 @hopt.features() #0 {
  %first = call i64 @getauxval(i64 16)
  %second = call i64 @getauxval(i64 26)
  %older = trunc i64 %first to i32
  %newer = trunc i64 %second to i32
  %dotprod = call i32 @hopt.feature(i32 %older, i32 u0x100000, i32 3)
  %i8mm = call i32 @hopt.feature(i32 %newer, i32 u0x2000, i32 4)
  %bf16 = call i32 @hopt.feature(i32 %newer, i32 u0x4000, i32 5)
  %bytes = or i32 %dotprod, %i8mm
  %all = or i32 %bytes, %bf16
  ret i32 %all
}
