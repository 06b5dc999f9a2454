# Fails if an inner loop of FMAs moves a vector to or from the stack, or if there is no such loop.
/^\.LBB/ { label = substr($1, 1, length($1) - 1); fmas = 0; spills = 0 }
/vfmadd/ { fmas++ }
/mm[0-9]/ && /\(%rsp\)/ { spills++ }
/^\tj/ && $2 == label && fmas > 0 { loops++; total += spills }
END { exit !(loops > 0 && total == 0) }
