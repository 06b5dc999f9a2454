/* Calls functions with symbolic sizes. The prototypes are repeated, so that a change does not compile. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gemm.h"
#include "layer.h"

int gemm(int64_t M, int64_t N, int64_t K, float alpha, const float *A, int64_t A_stride0,
         const float *B, int64_t B_stride0, float *C, int64_t C_stride0);
int layer(int64_t M, const float *X, const float *W, float *Y);
int layer_pack_W(const float *given, float *packed);

static int has_memory = 1;
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes) { return has_memory ? __real_malloc(bytes) : NULL; }

enum { SIDE = 80 };
static float a[SIDE][SIDE], b[SIDE][SIDE], c[SIDE][SIDE];

/* On blocks of the matrices, with the rows of A in reverse. */
static void multiply_blocks(int m, int n, int k) {
  memset(c, 0, sizeof c);
  for (int times = 1; times <= 2; times++)
    assert(gemm(m, n, k, 0.5f, &a[SIDE - 1][0], -SIDE, &b[2][3], SIDE, &c[1][1], SIDE) == 0);
  for (int i = -1; i < SIDE - 1; i++)
    for (int j = -1; j < SIDE - 1; j++) {
      float sum = 0;
      for (int p = 0; p < k && 0 <= i && i < m && 0 <= j && j < n; p++)
        sum += a[SIDE - 1 - i][p] * b[2 + p][3 + j];
      assert(c[1 + i][1 + j] == sum);
    }
}

static void run_layer(void) {
  static float packed[LAYER_PACK_W_CELLS], y[SIDE * 50];
  const float *x = (const float *)a, *w = (const float *)b;
  assert(layer_pack_W(w, packed) == 0);

  y[0] = 7;
  const int64_t outside[] = {0, -1, 1001, INT64_MIN, INT64_MAX};
  for (int at = 0; at < 5; at++) assert(layer(outside[at], x, packed, y) == -3 && y[0] == 7);
  has_memory = 0;
  assert(layer(SIDE, x, packed, y) == -1 && y[0] == 7);
  has_memory = 1;

  for (int m = 1; m <= SIDE; m += 1 + m / 3) {
    assert(layer(m, x, packed, y) == 0);
    for (int j = 0; j < 50; j++) {
      float sums[SIDE] = {0}, most = -1e9f;
      for (int i = 0; i < m; i++) {
        for (int k = 0; k < 40; k++) sums[i] += x[i * 40 + k] * w[k * 50 + j];
        most = sums[i] > most ? sums[i] : most;
      }
      for (int i = 0; i < m; i++) assert(y[i * 50 + j] == sums[i] - most);
    }
  }
}

int main(void) {
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++) a[i][j] = (i * 7 + j) % 9 - 4, b[i][j] = (i + j * 5) % 7 - 3;
  const int sizes[] = {0, 1, 5, 17, 70};
  for (int at = 0; at < 125; at++) multiply_blocks(sizes[at % 5], sizes[at / 5 % 5], sizes[at / 25]);
  assert(gemm(1, -1, 1, 1, NULL, 0, NULL, 0, NULL, 0) == -3);
  run_layer();
}
