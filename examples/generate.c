/* Generates tokens greedily with a decoder. One library reads the prompt and takes each step, and
 * the caches grow in place. 464 3139 286 4881 318 is "The capital of France is".
 *
 *   optimum-cli export onnx --model distilgpt2 --task text-generation-with-past distilgpt2
 *   hopt build distilgpt2/model.onnx --dim batch_size=1 -o libmodel.so
 *   cc -I . generate.c ./libmodel.so -o generate && ./generate 20 464 3139 286 4881 318 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmodel.h"

static void fail(const char *message, const char *detail) {
  fprintf(stderr, "error: %s%s\n", message, detail);
  exit(1);
}

static void check(int status) {
  if (status) fail(model_message(status), "");
}

static void *allocate(int64_t count, int64_t bytes) {
  void *memory = calloc(count, bytes);
  if (!memory) fail("out of memory", "");
  return memory;
}

static int64_t find(const hopt_port *ports, int64_t count, const char *name) {
  for (int64_t at = 0; at < count; at++) {
    if (!strcmp(ports[at].name, name)) return at;
  }
  fail("the model has no ", name);
  return -1;
}

/* One empty buffer for a cache's input and output. Its other axes, the batch too, are fixed. */
static void start_cache(const hopt_port *port, int64_t capacity, hopt_tensor *past,
                        hopt_tensor *present) {
  int64_t cells = 1;
  for (int64_t axis = 0; axis < port->rank; axis++) {
    int grows = axis == port->growing_axis;
    past->shape[axis] = grows ? 0 : port->axes[axis].least;
    cells *= grows ? capacity : past->shape[axis];
  }
  past->data = present->data = allocate(cells, port->cell_bytes);
  past->capacity = present->capacity = capacity;
}

static hopt_tensor row(int64_t *cells, int64_t length) {
  return (hopt_tensor){.data = cells, .shape = {1, length}};
}

static int64_t likeliest(const float *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t at = 1; at < count; at++) {
    if (scores[at] > scores[best]) best = at;
  }
  return best;
}

int main(int argc, char **argv) {
  if (argc < 3 || atoi(argv[1]) < 1) fail("usage: generate COUNT TOKEN...", "");
  int64_t prompt = argc - 2;
  int64_t total = prompt + atoi(argv[1]);
  int64_t *tokens = allocate(total, sizeof(int64_t));
  int64_t *positions = allocate(total, sizeof(int64_t));
  int64_t *ones = allocate(total, sizeof(int64_t));
  for (int64_t at = 0; at < total; at++) {
    tokens[at] = at < prompt ? atoi(argv[2 + at]) : 0;
    positions[at] = at;
    ones[at] = 1;
  }

  const hopt_model *model = model_describe();
  hopt_tensor *inputs = allocate(model->input_count, sizeof(hopt_tensor));
  hopt_tensor *outputs = allocate(model->output_count, sizeof(hopt_tensor));
  hopt_tensor *input_ids = &inputs[find(model->inputs, model->input_count, "input_ids")];
  hopt_tensor *position_ids = &inputs[find(model->inputs, model->input_count, "position_ids")];
  hopt_tensor *mask = &inputs[find(model->inputs, model->input_count, "attention_mask")];
  hopt_tensor *logits = &outputs[find(model->outputs, model->output_count, "logits")];
  for (int64_t at = 0; at < model->input_count; at++) {
    const hopt_port *port = &model->inputs[at];
    if (port->partner >= 0) start_cache(port, total, &inputs[at], &outputs[port->partner]);
  }

  /* Each call reads the tokens that the caches lack: first the prompt, then the newest. */
  for (int64_t cached = 0, length = prompt; length < total; cached = length++) {
    int64_t fresh = length - cached;
    *input_ids = row(tokens + cached, fresh);
    *position_ids = row(positions + cached, fresh);
    *mask = row(ones, length);
    for (int64_t at = 0; at < model->input_count; at++) {
      const hopt_port *port = &model->inputs[at];
      if (port->partner >= 0) inputs[at].shape[port->growing_axis] = cached;
    }

    check(model_shapes(inputs, outputs, NULL));
    int64_t vocabulary = logits->shape[2];
    float *scores = logits->data = allocate(fresh * vocabulary, sizeof(float));
    check(model_run(inputs, outputs, NULL, 0));
    tokens[length] = likeliest(scores + (fresh - 1) * vocabulary, vocabulary);
    free(scores);
    printf("%lld%c", (long long)tokens[length], length + 1 < total ? ' ' : '\n');
  }
  return 0;
}
