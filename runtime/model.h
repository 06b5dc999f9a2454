#ifndef HOPT_MODEL_TYPES
#define HOPT_MODEL_TYPES
#define HOPT_MAX_RANK 8

/* An array in row-major order. Start with all its fields 0. */
typedef struct hopt_tensor {
  void *data;
  /* As many sizes as its port has axes. */
  int64_t shape[HOPT_MAX_RANK];
  /* For a cache: the positions that its memory has along the growing axis, which then sets its
   * strides in place of the shape. With 0, it has just those of its shape. */
  int64_t capacity;
} hopt_tensor;

typedef struct hopt_axis {
  /* Its size in terms of the model's dimensions, or "" if that is fixed. */
  const char *name;
  int64_t least, most;
} hopt_axis;

/* An input or an output. */
typedef struct hopt_port {
  const char *name;
  /* f16, bf16, f32, f64, i8 to i64, u8 to u64, or bool. */
  const char *type;
  int64_t cell_bytes, rank;
  const hopt_axis *axes;
  /* For a cache: the axis along which it grows, and the number of its output if it is an input, or
   * the reverse. The two may have the same data and capacity. Both are -1 for any other port. */
  int64_t growing_axis, partner;
} hopt_port;

typedef struct hopt_model {
  /* 1. A later version may add fields at the end of this type. */
  int64_t version;
  int64_t input_count, output_count;
  const hopt_port *inputs, *outputs;
} hopt_model;
#endif
