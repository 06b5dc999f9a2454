# Fails if the inner loop with the most FMAs moves a vector to or from the stack, or if there is none.
/^\.LBB/ { label = substr($1, 1, length($1) - 1); fmas = 0; spills = 0 }
/vfmadd/ { fmas++ }
/mm[0-9]/ && /\(%rsp\)/ { spills++ }
/^\tj/ && $2 == label && fmas > most { most = fmas; found = spills }
END { exit !(most > 0 && found == 0) }
