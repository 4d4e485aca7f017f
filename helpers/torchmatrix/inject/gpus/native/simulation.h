// What the parts of the simulated GPUs share. No CUDA header is needed: each number and layout that these files use
// is from driver_types.h of CUDA 12 and 13, or from nccl.h.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// The driver's library is loaded globally, so any other name could displace one of another library.
#define INTERNAL __attribute__((visibility("hidden")))

enum {
    CUDA_OK = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_INITIALIZATION_ERROR = 3,
    CUDA_NO_DEVICE = 100,
    CUDA_INVALID_DEVICE = 101,
    CUDA_NOT_SUPPORTED = 801,
};
enum { NCCL_OK = 0, NCCL_SYSTEM_ERROR = 2, NCCL_INVALID_ARGUMENT = 4, NCCL_INVALID_USAGE = 5, NCCL_REMOTE_ERROR = 6 };
enum { MOST_GPUS = 64 };

static inline int installed_gpus(void) {
    const char *count = getenv("TORCHMATRIX_SIMULATED_GPUS");
    return count ? atoi(count) : 0;
}

// runtime.c
INTERNAL int current_gpu(void);  // among all the installed ones, whatever CUDA_VISIBLE_DEVICES hides
INTERNAL int cuda_failure(int status);

// limits.c
INTERNAL void note_limit(const char *what);

// links.c: a socket between two ranks. These return NCCL's statuses.
INTERNAL int link_ranks(const char *group, int size, int rank, int *links);
INTERNAL int link_in_process(int *one, int *other);
INTERNAL int send_message(int link, int purpose, const void *data, size_t bytes);
INTERNAL int receive_message(int link, int purpose, void *data, size_t bytes);

// nccl.c
INTERNAL int nccl_failure(int status, const char *message);

// reduce.c
INTERNAL size_t size_of_type(int type);
INTERNAL int reduce_parts(void *result, const char *parts, int ranks, size_t count, int type, int operation);
