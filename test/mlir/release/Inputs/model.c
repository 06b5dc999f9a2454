#include <math.h>

#include "model.h"

int model(const float *x, const int64_t *rows, float *y, float *picked);
int model_in_workspace(void *workspace, const float *x, const int64_t *rows, float *y, float *picked);

int main(void) {
  static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
  float x[2 * 4 * 4] = {[5] = 1}, y[3], again[3], picked[2 * 3];
  const int64_t rows[] = {0, 1}, beyond[] = {0, 2};
  if (model(x, rows, y, picked) != 0 || model_in_workspace(workspace, x, rows, again, picked) != 0) return 1;
  /* The softmax of 1, 2 and 1. */
  const double sum = 2 + exp(1), expected[] = {1 / sum, exp(1) / sum, 1 / sum};
  for (int at = 0; at < 3; at++)
    if (!(fabs(y[at] - expected[at]) < 1e-6) || again[at] != y[at] || picked[at] != 1 - at) return 2;
  return model(x, beyond, y, picked) == 1 ? 0 : 3;
}
