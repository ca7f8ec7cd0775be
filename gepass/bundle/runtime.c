/* The custom ops of a bundle: each binds and launches one native kernel for ONNX Runtime. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdatomic.h>

#include "ort_api.h"
#include "system.h"

enum { MOST_RANK = 32, IDLE_WORKSPACES = 16 };

typedef struct {
  void *memory;
  size_t bytes;
} workspace;

/* These are under the lock. Sessions share them, and the last one's kernels free them. */
static ort_api api;
static void *domain;
static char *weights;
static size_t users;
static workspace idle[IDLE_WORKSPACES];
static int idle_count;

static status failure(int code, const char *format, ...) {
  char text[2048] = "gepass bundle: ";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + strlen(text), sizeof text - strlen(text), format, arguments);
  va_end(arguments);
  return CreateStatus(code, text);
}

#define TRY(call)                  \
  do {                             \
    status failed = (call);        \
    if (failed) return failed;     \
  } while (0)

/* Weights */

static uint64_t checksum(const uint64_t *words, uint64_t first, uint64_t count) {
  uint64_t sum = 0;
  for (uint64_t i = first; i < first + count; i++) sum += (words[i] ^ words[i] >> 32) * (2 * i + 1);
  return sum;
}

/* They are read and not mapped, so that nothing that happens to the file later can matter. */
static status load_weights(void) {
  const uint64_t chunk = 1 << 18, bytes = contents.weights_bytes;
  FILE *file = open_weights();
  if (!file) return failure(ORT_FAIL, "cannot open %s beside the library", contents.weights);
  char *memory = allocate(bytes);
  uint64_t done = 0, sum = 0;
  for (size_t got = 1; memory && got && done < bytes; done += got) {
    got = fread(memory + done, 8, (bytes - done < chunk ? bytes - done : chunk) / 8, file) * 8;
    sum += checksum((uint64_t *)memory, done / 8, got / 8);
  }
  int is_whole = done == bytes && sum == contents.checksum && fgetc(file) == EOF;
  fclose(file);
  if (!memory) return failure(ORT_FAIL, "there is no memory for %s", contents.weights);
  if (!is_whole) {
    release(memory);
    return failure(ORT_FAIL, "%s is damaged, or is of another bundle", contents.weights);
  }
  weights = memory;
  return NULL;
}

/* Workspaces are kept, since the pages of a new one would fault in every run. */

static workspace take_workspace(size_t bytes) {
  lock();
  workspace taken = idle_count ? idle[--idle_count] : (workspace){0};
  unlock();
  if (taken.memory && taken.bytes >= bytes) return taken;
  release(taken.memory);
  bytes += bytes / 8; /* A decoder needs a little more for each token. */
  return (workspace){allocate(bytes), bytes};
}

static void return_workspace(workspace used) {
  lock();
  int has_room = idle_count < IDLE_WORKSPACES;
  if (has_room) idle[idle_count++] = used;
  unlock();
  if (!has_room) release(used.memory);
}

/* Threads: each worker has a range of a loop's indices, and then takes from the others'. */

typedef struct {
  _Alignas(128) _Atomic int64_t next;
  int64_t stop;
} range;

typedef struct {
  gepass_threads threads;
  void *context;
  int64_t workers;
  range *ranges;
  gepass_body *body;
  void *frame;
} session_threads;

static void work(void *state, size_t worker) {
  session_threads *pool = state;
  int64_t previous = -1;
  for (int64_t distance = 0; distance < pool->workers; distance++) {
    range *owner = &pool->ranges[(worker + distance) % pool->workers];
    for (int64_t index; (index = atomic_fetch_add(&owner->next, 1)) < owner->stop; previous = index)
      pool->body(pool->frame, index, worker, previous);
  }
}

static void parallel_for(gepass_threads *threads, int64_t count, gepass_body *body, void *frame) {
  session_threads *pool = (session_threads *)threads;
  int64_t workers = pool->workers;
  pool->body = body;
  pool->frame = frame;
  for (int64_t i = 0; i < workers; i++) {
    atomic_init(&pool->ranges[i].next, (count * i + workers - 1) / workers);
    pool->ranges[i].stop = (count * (i + 1) + workers - 1) / workers;
  }
  if (KernelContext_ParallelFor(pool->context, work, workers, 0, pool)) work(pool, 0);
}

/* One run of one kernel */

typedef struct {
  const bundle_kernel *kernel;
  void *context;
  gepass_feed *feeds; /* With room for the caches after them. */
  int64_t (*shapes)[MOST_RANK];
  void **outputs, **copies;
  const bundle_program *program;
  gepass_binding *binding;
} run;

static status out_of_memory(void) { return failure(ORT_FAIL, "there is no memory for a run"); }

static status read_feeds(run *self) {
  for (int i = 0; i < self->kernel->feed_count; i++) {
    void *value, *info, *data;
    size_t rank = 0;
    TRY(KernelContext_GetInput(self->context, i, &value));
    TRY(GetTensorMutableData(value, &data));
    TRY(GetTensorTypeAndShape(value, &info));
    status failed = GetDimensionsCount(info, &rank);
    if (!failed) failed = GetDimensions(info, self->shapes[i], rank < MOST_RANK ? rank : MOST_RANK);
    ReleaseTensorTypeAndShapeInfo(info);
    TRY(failed);
    if (rank > MOST_RANK) return failure(ORT_INVALID_ARGUMENT, "a rank is above %d", MOST_RANK);
    self->feeds[i] = (gepass_feed){rank, self->shapes[i], data};
  }
  return NULL;
}

/* Takes the first program whose guards admit the feeds. `program` is NULL if there is none. */
static status bind(run *self, const bundle_program *programs, int count) {
  self->program = NULL;
  for (int i = 0; i < count && !self->program; i++) {
    const gepass_kernel *descriptor = (const gepass_kernel *)programs[i].descriptor;
    int64_t offset = (descriptor->binding_bytes + 15) / 16 * 16;
    free(self->binding);
    if (!(self->binding = malloc(offset + descriptor->bind_scratch_bytes))) return out_of_memory();
    if (gepass_bind(descriptor, self->feeds, self->binding, (char *)self->binding + offset) == 0)
      self->program = &programs[i];
  }
  return NULL;
}

static status refuse_shapes(const run *self) {
  char text[1024] = "";
  size_t end = 0;
  for (int i = 0; i < self->kernel->feed_count && end < 400; i++) {
    end += sprintf(text + end, "%s%.120s [", i ? ", " : "", self->kernel->feeds[i].name);
    for (int axis = 0; axis < self->feeds[i].rank && axis < 12; axis++)
      end += sprintf(text + end, "%s%lld", axis ? ", " : "", (long long)self->shapes[i][axis]);
    end += sprintf(text + end, "]");
  }
  return failure(ORT_INVALID_ARGUMENT,
                 "it cannot serve the shapes %s. If the model takes them, bundle it again with "
                 "such inputs as --inputs",
                 text);
}

static status make_outputs(run *self) {
  for (int i = 0; i < self->kernel->output_count; i++) {
    const int64_t *shape = gepass_output_shape(self->binding, i);
    void *value;
    TRY(KernelContext_GetOutput(self->context, i, shape + 1, shape[0], &value));
    TRY(GetTensorMutableData(value, &self->outputs[i]));
  }
  return NULL;
}

static status launch(run *self) {
  const gepass_kernel *descriptor = (const gepass_kernel *)self->program->descriptor;
  int64_t count = 1 + descriptor->feeds + descriptor->outputs + descriptor->constants;
  void **buffers = malloc(count * sizeof *buffers), **next = buffers;
  range *ranges = allocate(descriptor->workers * sizeof *ranges + 64);
  workspace scratch = take_workspace(self->binding->workspace_bytes);
  int64_t fault = -1;
  if (buffers && ranges && scratch.memory) {
    *next++ = scratch.memory;
    for (int i = 0; i < descriptor->feeds; i++) *next++ = (void *)self->feeds[i].data;
    for (int i = 0; i < descriptor->outputs; i++) *next++ = self->outputs[i];
    for (int i = 0; i < descriptor->constants; i++) *next++ = weights + self->program->constants[i];
    range *aligned = (range *)(((uintptr_t)ranges + 127) / 128 * 128);
    session_threads pool = {{parallel_for}, self->context, descriptor->workers, aligned};
    int is_shared = pool.workers > 1 && self->binding->cost >= GEPASS_PARALLEL_COST;
    fault = gepass_launch(self->binding, self->program->functions, buffers,
                          is_shared ? &pool.threads : NULL, NULL);
  }
  if (scratch.memory) return_workspace(scratch);
  release(ranges);
  free(buffers);
  if (fault < 0) return out_of_memory();
  return fault ? failure(ORT_INVALID_ARGUMENT, "%s", self->program->faults[fault - 1]) : NULL;
}

/* Whether the launch was made in the caller's caches, which are both past and present. */
static int launched_in_place(run *self) {
  const bundle_kernel *kernel = self->kernel;
  for (int i = 0; i < kernel->cache_count; i++) {
    gepass_feed *cache = &self->feeds[kernel->caches[i].feed];
    if (cache->data != self->outputs[kernel->caches[i].output]) return 0;
    self->feeds[kernel->feed_count + i] = *cache;
  }
  run attempt = *self;
  attempt.binding = NULL;
  status failed = bind(&attempt, kernel->in_place, kernel->in_place_count);
  if (!failed && attempt.program) failed = launch(&attempt);
  free(attempt.binding);
  if (failed) ReleaseStatus(failed); /* As in a ragged batch. The ordinary launch can do more. */
  return attempt.program && !failed;
}

/* A kernel may write an output before it has read a feed that the caller put in the same place. */
static status copy_overwritten_feeds(run *self) {
  for (int i = 0; i < self->kernel->feed_count; i++) {
    size_t bytes = self->kernel->feeds[i].element_bytes;
    for (int axis = 0; axis < self->feeds[i].rank; axis++) bytes *= self->shapes[i][axis];
    for (int output = 0; bytes && output < self->kernel->output_count; output++) {
      if (self->feeds[i].data != self->outputs[output]) continue;
      if (!(self->copies[i] = malloc(bytes))) return out_of_memory();
      self->feeds[i].data = memcpy(self->copies[i], self->feeds[i].data, bytes);
    }
  }
  return NULL;
}

static status execute(run *self) {
  if (!(self->feeds && self->shapes && self->outputs && self->copies)) return out_of_memory();
  TRY(read_feeds(self));
  TRY(bind(self, self->kernel->programs, self->kernel->program_count));
  if (!self->program) return refuse_shapes(self);
  TRY(make_outputs(self));
  if (self->kernel->cache_count && launched_in_place(self)) return NULL;
  TRY(copy_overwritten_feeds(self));
  return launch(self);
}

static status compute(void *state, void *context) {
  const bundle_kernel *kernel = state;
  run self = {kernel, context};
  self.feeds = malloc((kernel->feed_count + kernel->cache_count) * sizeof *self.feeds);
  self.shapes = malloc(kernel->feed_count * sizeof *self.shapes);
  self.outputs = malloc(kernel->output_count * sizeof *self.outputs);
  self.copies = calloc(kernel->feed_count, sizeof *self.copies);
  status failed = execute(&self);
  for (int i = 0; self.copies && i < kernel->feed_count; i++) free(self.copies[i]);
  free(self.copies), free(self.outputs), free(self.shapes), free(self.feeds), free(self.binding);
  return failed;
}

/* Registration */

typedef struct {
  ort_op op;
  const bundle_kernel *kernel;
} custom_op;

static const bundle_kernel *of(const ort_op *op) { return ((const custom_op *)op)->kernel; }
static const char *op_name(const ort_op *op) { return of(op)->op; }
static const char *on_the_cpu(const ort_op *op) { return NULL; }
static int input_type(const ort_op *op, size_t i) { return of(op)->feeds[i].type; }
static int output_type(const ort_op *op, size_t i) { return of(op)->outputs[i].type; }
static size_t input_count(const ort_op *op) { return of(op)->feed_count; }
static size_t output_count(const ort_op *op) { return of(op)->output_count; }
static int as_by_default(const ort_op *op, size_t i) { return 0; }

static status create(const ort_op *op, ort_api same, const void *info, void **kernel) {
  lock();
  status failed = weights ? NULL : load_weights();
  users += !failed;
  unlock();
  *kernel = (void *)of(op);
  return failed;
}

static void destroy(void *kernel) {
  lock();
  if (--users == 0) {
    release(weights);
    weights = NULL;
    while (idle_count) release(idle[--idle_count].memory);
  }
  unlock();
}

static status make_domain(void) {
  for (int i = 0; i < contents.feature_count; i++)
    if (!cpu_has(&contents.features[i]))
      return failure(ORT_FAIL, "this CPU lacks %s. Bundle the model again with another --cpu",
                     contents.features[i].name);
  find_weights();
  void *made;
  custom_op *ops = calloc(contents.kernel_count, sizeof *ops);
  if (!ops) return out_of_memory();
  TRY(CreateCustomOpDomain(contents.domain, &made));
  for (int i = 0; i < contents.kernel_count; i++) {
    ops[i].kernel = &contents.kernels[i];
    ops[i].op = (ort_op){
        .version = ORT_VERSION, .name = op_name, .provider = on_the_cpu,
        .input_type = input_type, .input_count = input_count,
        .output_type = output_type, .output_count = output_count,
        .input_characteristic = as_by_default, .output_characteristic = as_by_default,
        .input_memory = as_by_default, .create = create, .compute = compute, .destroy = destroy};
    TRY(CustomOpDomain_Add(made, &ops[i]));
  }
  domain = made;
  return NULL;
}

EXPORTED status RegisterCustomOps(void *options, const ort_api_base *base) {
  lock();
  ort_api recent = base->get_api(ORT_VERSION);
  api = recent ? recent : base->get_api(1); /* Even that has CreateStatus. */
  status failed = !recent  ? failure(ORT_FAIL, "it needs ONNX Runtime 1.24 or later")
                  : domain ? NULL
                           : make_domain();
  unlock();
  return failed ? failed : AddCustomOpDomain(options, domain);
}
