/* The C ABI of a kernel that gepass's `native` engine has compiled.
 *
 * A kernel is three things, of which none holds an address or needs Python:
 *   - a descriptor: an array of int64_t that starts with a gepass_kernel;
 *   - its functions, which the descriptor refers to by their position in an array;
 *   - its constants: weights, in the form in which the functions read them.
 *
 * Call gepass_bind once for each set of shapes, and gepass_launch for each run. Neither allocates
 * or keeps state, so any number of threads may call them at once, each with memory of its own.
 * Only 64-bit systems are supported.
 */
#ifndef GEPASS_KERNEL_H
#define GEPASS_KERNEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GEPASS_ABI_VERSION 1
/* The cost of about 15 microseconds of work. Below it, threads cost more than they save. */
#define GEPASS_PARALLEL_COST 1048576

/* A positive status n is the kernel's nth fault, such as an index out of range. */
enum {
  GEPASS_OK = 0,
  GEPASS_GUARD_FAILED = -1, /* The kernel was not compiled for such feeds. */
  GEPASS_OVERFLOW = -2,     /* A size would not fit an int64_t. */
  GEPASS_STOPPED = -3
};

/* The start of a descriptor. The rest of it is private. */
typedef struct gepass_kernel {
  int64_t abi_version; /* Use the kernel only if this is GEPASS_ABI_VERSION. */
  int64_t feeds;
  int64_t outputs;
  int64_t constants;
  int64_t workers; /* The most threads that can share one launch. */
  int64_t binding_bytes;
  int64_t bind_scratch_bytes;
} gepass_kernel;

/* A tensor in row-major order, of the element type that the kernel was compiled for. */
typedef struct gepass_feed {
  int64_t rank;
  const int64_t *shape;
  const void *data; /* gepass_bind reads it only where its values decide a shape. */
} gepass_feed;

/* The start of a binding. It may be copied, and shared by launches that run at once. */
typedef struct gepass_binding {
  int64_t workspace_bytes;
  int64_t cost; /* An estimate of the work, in lanes of vector instructions. */
  int64_t reserved[4];
} gepass_binding;

/* The rank of an output, followed by its dimensions. */
static inline const int64_t *gepass_output_shape(const gepass_binding *binding, int64_t output) {
  const int64_t *shape = (const int64_t *)(binding + 1);
  while (output-- > 0) shape += 1 + shape[0];
  return shape;
}

/* Does one iteration of a parallel loop. Once it returns nonzero, the others may be skipped.
 *
 * `worker` is below the kernel's `workers`, and differs between calls of one loop that overlap.
 * `previous` is the index that this worker did last in this loop, which lets it reuse what is in
 * its scratch memory. -1 is always correct.
 */
typedef int64_t gepass_body(void *context, int64_t index, int64_t worker, int64_t previous);

/* A thread pool. Make it the first member of a struct that holds the pool's own state. */
typedef struct gepass_threads {
  /* Calls `body` once for each index below `count`, in any order, and returns when all are done.
   * No call waits for another, so it may run them all on the caller's thread. */
  void (*parallel_for)(struct gepass_threads *self, int64_t count, gepass_body *body,
                       void *context);
} gepass_threads;

typedef void gepass_function(void);

/* Checks the kernel's guards against the feeds, and works out every size.
 *
 * `binding` has the kernel's `binding_bytes`, and `scratch` its `bind_scratch_bytes`. Both are
 * aligned to 8. Returns GEPASS_OK, GEPASS_GUARD_FAILED or GEPASS_OVERFLOW.
 */
int64_t gepass_bind(const gepass_kernel *kernel, const gepass_feed *feeds, gepass_binding *binding,
                    void *scratch);

/* Computes the outputs of feeds for which gepass_bind has filled in `binding`.
 *
 * `buffers` holds the workspace, the feeds, the outputs and the constants, in that order. The
 * workspace is aligned to 64 and need not be initialised. The others are aligned to their elements.
 * With `threads` NULL, it runs on the caller's thread. Unless `stop` is NULL, any thread may store
 * a nonzero value there to end the launch soon.
 *
 * Returns GEPASS_OK, GEPASS_STOPPED or a fault.
 */
int64_t gepass_launch(const gepass_binding *binding, gepass_function *const *functions,
                      void *const *buffers, gepass_threads *threads, const int64_t *stop);

#ifdef __cplusplus
}
#endif

#endif
