/* What the generated tables.c tells runtime.c about one bundle. */
#ifndef GEPASS_BUNDLE_H
#define GEPASS_BUNDLE_H

#include "gepass_kernel.h"

typedef struct {
  const char *name;
  int type; /* As ONNX numbers them. */
  int element_bytes;
} bundle_port;

/* A kernel's code for one kind of shapes. */
typedef struct {
  const int64_t *descriptor;
  gepass_function *const *functions;
  const int64_t *constants; /* Offsets in the weights file. */
  const char *const *faults;
} bundle_program;

/* A feed and an output that a caller may give one buffer. */
typedef struct {
  int feed, output;
} bundle_cache;

typedef struct {
  const char *op;
  int feed_count;
  const bundle_port *feeds;
  int output_count;
  const bundle_port *outputs;
  int program_count;
  const bundle_program *programs;
  int cache_count;
  const bundle_cache *caches;
  int in_place_count; /* These take each cache once more, after the feeds, and write into it. */
  const bundle_program *in_place;
} bundle_kernel;

typedef struct {
  const char *name;
  unsigned leaf, subleaf, word, bit, saved_state;
} bundle_feature;

typedef struct {
  const char *domain;
  int kernel_count;
  const bundle_kernel *kernels;
  int feature_count;
  const bundle_feature *features;
  const char *weights;
  uint64_t weights_bytes, checksum;
} bundle_contents;

extern const bundle_contents contents;

#endif
