// What only a real GPU can do. Each of these calls fails, and leaves a note that makes its test needs-hardware.
#include "simulation.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

void note_limit(const char *what) {
    const char *path = getenv("TORCHMATRIX_SIMULATED_LIMITS");
    int notes = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;
    if (notes < 0) return;
    dprintf(notes, "%s\n", what);
    close(notes);
}

#define IN_CUDA(name, what) int name(void) { note_limit(what); return cuda_failure(CUDA_NOT_SUPPORTED); }
#define IN_A_LIBRARY(name, what, status) int name(void) { note_limit(what); return status; }
#define IN_NCCL(name) int name(void) { \
    note_limit(#name); \
    return nccl_failure(NCCL_INVALID_USAGE, "torchmatrix's simulated GPUs lack " #name); \
}

IN_CUDA(cudaLaunchKernel, "a compiled CUDA kernel")
IN_CUDA(cudaLaunchKernelExC, "a compiled CUDA kernel")
IN_CUDA(cudaLaunchCooperativeKernel, "a compiled CUDA kernel")
IN_CUDA(__cudaGetKernel, "a compiled CUDA kernel")
IN_CUDA(__cudaLaunchKernel, "a compiled CUDA kernel")
IN_CUDA(cudaFuncGetAttributes, "a compiled CUDA kernel")
IN_CUDA(cudaFuncSetAttribute, "a compiled CUDA kernel")
IN_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, "a compiled CUDA kernel")
IN_CUDA(cudaStreamBeginCapture, "CUDA graphs")
IN_CUDA(cudaIpcGetMemHandle, "CUDA tensors shared between processes")
IN_CUDA(cudaIpcGetEventHandle, "CUDA events shared between processes")
IN_CUDA(cudaDeviceGetDefaultMemPool, "the cudaMallocAsync allocator")
IN_CUDA(cudaMallocManaged, "managed memory")
IN_CUDA(cuMemAddressReserve, "CUDA's driver API")

static IN_CUDA(any_other_driver_call, "CUDA's driver API")

// torch looks up all of the driver's functions at once, and fails if one is missing. So the limit is met by a call.
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags, int *missing) {
    void *simulated = dlsym(RTLD_DEFAULT, name);
    *function = simulated ? simulated : (void *)any_other_driver_call;
    if (missing) *missing = 0;
    return CUDA_OK;
}

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *missing) {
    return cudaGetDriverEntryPointByVersion(name, function, 0, flags, missing);
}

// Each library's own status for "not initialized".
IN_A_LIBRARY(cublasCreate_v2, "cuBLAS", 1)
IN_A_LIBRARY(cublasLtCreate, "cuBLAS", 1)
IN_A_LIBRARY(cudnnCreate, "cuDNN", 1)
IN_A_LIBRARY(cusparseCreate, "cuSPARSE", 1)
IN_A_LIBRARY(cusolverDnCreate, "cuSOLVER", 1)

// NCCL's own code must never be given a simulated communicator.
IN_NCCL(ncclCommGetUniqueId)
IN_NCCL(ncclCommGrow)
IN_NCCL(ncclCommMemStats)
IN_NCCL(ncclCommResume)
IN_NCCL(ncclCommRevoke)
IN_NCCL(ncclCommShrink)
IN_NCCL(ncclCommSuspend)
IN_NCCL(ncclCommWindowRegister)
IN_NCCL(ncclDevCommCreate)
IN_NCCL(ncclGroupSimulateEnd)
IN_NCCL(ncclMemAlloc)
IN_NCCL(ncclPutSignal)
IN_NCCL(ncclRedOpCreatePreMulSum)
IN_NCCL(ncclSignal)
IN_NCCL(ncclWaitSignal)
