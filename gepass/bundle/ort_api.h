/* The part of ONNX Runtime's C API that a bundle uses. Its wheel has no header.
 *
 * The API is a table of functions that only grows, so each keeps its position.
 */
#ifndef GEPASS_ORT_API_H
#define GEPASS_ORT_API_H

#include <stddef.h>
#include <stdint.h>

#define ORT_VERSION 17 /* The first with KernelContext_ParallelFor. */
enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };

typedef struct ort_status *status; /* NULL is success. */
typedef void (*const *ort_api)(void);
typedef struct {
  ort_api (*get_api)(uint32_t version);
} ort_api_base;

#define ORT(position, ...) ((status(*)(__VA_ARGS__))api[position])
#define CreateStatus ORT(0, int, const char *)
#define CreateCustomOpDomain ORT(26, const char *, void **)
#define CustomOpDomain_Add ORT(27, void *, const void *)
#define AddCustomOpDomain ORT(28, void *, void *)
#define GetTensorMutableData ORT(51, void *, void **)
#define GetDimensionsCount ORT(61, void *, size_t *)
#define GetDimensions ORT(62, void *, int64_t *, size_t)
#define GetTensorTypeAndShape ORT(65, void *, void **)
#define KernelContext_GetInput ORT(90, void *, size_t, void **)
#define KernelContext_GetOutput ORT(91, void *, size_t, const int64_t *, size_t, void **)
#define ReleaseStatus ((void (*)(status))api[93])
#define ReleaseTensorTypeAndShapeInfo ((void (*)(void *))api[99])
#define KernelContext_ParallelFor ORT(274, void *, void (*)(void *, size_t), size_t, size_t, void *)

/* OrtCustomOp, as of that version. */
typedef struct ort_op ort_op;
struct ort_op {
  uint32_t version;
  void *create_without_status;
  const char *(*name)(const ort_op *);
  const char *(*provider)(const ort_op *);
  int (*input_type)(const ort_op *, size_t);
  size_t (*input_count)(const ort_op *);
  int (*output_type)(const ort_op *, size_t);
  size_t (*output_count)(const ort_op *);
  void *compute_without_status;
  void (*destroy)(void *kernel);
  int (*input_characteristic)(const ort_op *, size_t);
  int (*output_characteristic)(const ort_op *, size_t);
  int (*input_memory)(const ort_op *, size_t);
  void *variadic[4];
  status (*create)(const ort_op *, ort_api, const void *info, void **kernel);
  status (*compute)(void *kernel, void *context);
  void *infer_shapes, *start_version, *end_version;
};

#endif
