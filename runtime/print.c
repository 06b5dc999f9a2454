/* What vector.print is lowered to. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime.h"

void printI64(int64_t value) { printf("%" PRId64, value); }
void printU64(uint64_t value) { printf("%" PRIu64, value); }
void printF64(double value) { printf("%g", value); }
void printF32(float value) { printF64(value); }
void printString(const char *text) { fputs(text, stdout); }
void printOpen(void) { printString("( "); }
void printClose(void) { printString(" )"); }
void printComma(void) { printString(", "); }
void printNewline(void) { printString("\n"); }

const struct hopt_symbol hopt_print_symbols[] = {
    HOPT_SYMBOL(printI64),    HOPT_SYMBOL(printU64),  HOPT_SYMBOL(printF64),
    HOPT_SYMBOL(printF32),    HOPT_SYMBOL(printOpen), HOPT_SYMBOL(printClose),
    HOPT_SYMBOL(printString), HOPT_SYMBOL(printComma), HOPT_SYMBOL(printNewline), {0}};
