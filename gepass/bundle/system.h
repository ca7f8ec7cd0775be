/* What a bundle needs of the operating system and the processor. */
#ifndef GEPASS_SYSTEM_H
#define GEPASS_SYSTEM_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bundle.h"

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>

#define EXPORTED __declspec(dllexport)
static SRWLOCK the_lock = SRWLOCK_INIT;
static void lock(void) { AcquireSRWLockExclusive(&the_lock); }
static void unlock(void) { ReleaseSRWLockExclusive(&the_lock); }
static void *allocate(size_t bytes) { return _aligned_malloc(bytes + 64, 64); }
static void release(void *memory) { _aligned_free(memory); }

static wchar_t weights_path[32768];
static void find_weights(void) {
  HMODULE module;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                         GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     (LPCWSTR)&contents, &module);
  GetModuleFileNameW(module, weights_path, 32000);
  wchar_t *slash = wcsrchr(weights_path, L'\\');
  if (slash) mbstowcs(slash + 1, contents.weights, 256);
}
static FILE *open_weights(void) { return _wfopen(weights_path, L"rb"); }

#else
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>

#define EXPORTED __attribute__((visibility("default")))
static pthread_mutex_t the_lock = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&the_lock); }
static void unlock(void) { pthread_mutex_unlock(&the_lock); }
static void release(void *memory) { free(memory); }

/* Huge pages spare a stream of weights most of its misses in the TLB. */
static void *allocate(size_t bytes) {
  const size_t huge = 2 << 20;
  void *memory;
  if (posix_memalign(&memory, bytes < 2 * huge ? 64 : huge, bytes + 64)) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= 2 * huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

/* The library's own path may be relative, so it is resolved before the process can move. */
static char weights_path[PATH_MAX + 256];
static void find_weights(void) {
  Dl_info library;
  char folder[PATH_MAX];
  if (!dladdr(&contents, &library)) return;
  snprintf(folder, sizeof folder, "%s", library.dli_fname);
  char *slash = strrchr(folder, '/');
  if (slash) slash[1] = 0;
  if (realpath(slash ? folder : ".", weights_path))
    strcat(strcat(weights_path, "/"), contents.weights);
}
static FILE *open_weights(void) { return fopen(weights_path, "rb"); }
#endif

#if defined(__x86_64__)
#include <cpuid.h>

static int cpu_has(const bundle_feature *feature) {
  unsigned words[4], saved = 0, high;
  __cpuid(1, words[0], words[1], words[2], words[3]);
  if (words[2] >> 27 & 1) __asm__("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  if (!__get_cpuid_count(feature->leaf, feature->subleaf, words, words + 1, words + 2, words + 3))
    return 0;
  return (words[feature->word] >> feature->bit & 1) &&
         (saved & feature->saved_state) == feature->saved_state;
}
#elif defined(__linux__)
#include <sys/auxv.h>

static int cpu_has(const bundle_feature *feature) {
  return getauxval(AT_HWCAP) >> feature->bit & 1;
}
#else
/* Every ARM processor that runs macOS or Windows 11 has the dot product. */
static int cpu_has(const bundle_feature *feature) { return 1; }
#endif

#endif
