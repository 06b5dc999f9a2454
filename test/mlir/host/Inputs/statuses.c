/* Prints what a model returns before any constructor has run, and then from each entry point. */
#include <stdio.h>

#include "model.h"

static float x[2 * 4 * 4], y[3], picked[2 * 3];
static const int64_t rows[2];
static int early;

static void call_early(void) { early = model(x, rows, y, picked); }

__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = call_early;

int main(void) {
  static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
  printf("%d %d %d\n", early, model(x, rows, y, picked), model_in_workspace(workspace, x, rows, y, picked));
  return 0;
}
