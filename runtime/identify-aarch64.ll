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
