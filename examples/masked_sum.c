/* Calls a model whose sizes each call decides. docs/serving.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

static void sum(float *x, int64_t length, float *mask, int64_t mask_length) {
  hopt_tensor inputs[] = {{.data = x, .shape = {1, length, 2}},
                          {.data = mask, .shape = {1, mask_length, 1}}};
  hopt_tensor output = {0};
  int status = model_shapes(inputs, &output, NULL);
  if (status == 0) {
    float *y = output.data = malloc(output.shape[0] * output.shape[1] * sizeof(float));
    status = y ? model_run(inputs, &output, NULL, 0) : -1;
    if (status == 0) printf("%g %g\n", y[0], y[1]);
    free(y);
  }
  if (status != 0) printf("refused: %s\n", model_message(status));
}

int main(void) {
  float x[] = {1, 2, 10, 20, 100, 200};
  float mask[] = {1, 0, 1};
  sum(x, 1, mask, 1);
  sum(x, 3, mask, 3);
  sum(x, 3, mask, 2);
  sum(x, 0, mask, 0);
  return 0;
}
