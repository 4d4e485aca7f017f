// The CUDA runtime, on host memory. Each call finishes before it returns, so streams and events have nothing to do.
#include "simulation.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const size_t MEMORY_OF_A_GPU = (size_t)40 << 30;

// The driver. As the real one, it reads CUDA_VISIBLE_DEVICES once, and serves only the process that started it.

static pthread_once_t starting = PTHREAD_ONCE_INIT;
static pid_t started_by;
static int visible[MOST_GPUS], visible_count;
static _Thread_local int current, last_failure;

static void start_driver(void) {
    started_by = getpid();
    const char *setting = getenv("CUDA_VISIBLE_DEVICES");
    for (int gpu = 0; gpu < installed_gpus() && gpu < MOST_GPUS; gpu++) {
        long index = gpu;
        if (setting) {
            char *end;
            index = strtol(setting, &end, 10);
            if (end == setting || index < 0 || index >= installed_gpus()) break;
            setting = end + (*end == ',');
        }
        visible[visible_count++] = index;
    }
}

static int driver_status(void) {
    pthread_once(&starting, start_driver);
    return started_by != getpid() ? CUDA_INITIALIZATION_ERROR : visible_count ? CUDA_OK : CUDA_NO_DEVICE;
}

#define NEEDS_THE_DRIVER if (driver_status()) return cuda_failure(driver_status())

int torchmatrix_driver_is_started(void) { return started_by != 0; }
int current_gpu(void) { return driver_status() ? -1 : visible[current]; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    *active = started_by == getpid() && device == current;
    return CUDA_OK;
}

int cuCtxGetCurrent(void **context) {
    *context = started_by == getpid() ? &visible[current] : NULL;
    return CUDA_OK;
}

// Errors

int cuda_failure(int status) { return last_failure = status; }
int cudaPeekAtLastError(void) { return last_failure; }

int cudaGetLastError(void) {
    int status = last_failure;
    last_failure = CUDA_OK;
    return status;
}

const char *cudaGetErrorString(int status) {
    switch (status) {
        case CUDA_OK: return "no error";
        case CUDA_OUT_OF_MEMORY: return "out of memory";
        case CUDA_INITIALIZATION_ERROR: return "initialization error";
        case CUDA_NO_DEVICE: return "no CUDA-capable device is detected";
        case CUDA_INVALID_DEVICE: return "invalid device ordinal";
        default: return "torchmatrix's simulated GPUs cannot do this. It needs a real GPU";
    }
}

// Devices

int cudaGetDeviceCount(int *count) {
    *count = 0;
    NEEDS_THE_DRIVER;
    *count = visible_count;
    return CUDA_OK;
}

int cudaGetDevice(int *device) {
    NEEDS_THE_DRIVER;
    *device = current;
    return CUDA_OK;
}

int cudaSetDevice(int device) {
    NEEDS_THE_DRIVER;
    if (device < 0 || device >= visible_count) return cuda_failure(CUDA_INVALID_DEVICE);
    current = device;
    return CUDA_OK;
}

// The start of cudaDeviceProp, which both majors share. After it, CUDA 13 dropped fields.
typedef struct {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t memory, shared_memory;
    int registers, warp_size;
    size_t pitch;
    int threads_in_a_block, largest_block[3], largest_grid[3];
} PropertiesHead;

typedef struct {
    size_t size, major_at, processors_at, threads_at;
} PropertiesLayout;

static int describe(char *properties, int device, PropertiesLayout layout) {
    NEEDS_THE_DRIVER;
    if (device < 0 || device >= visible_count) return cuda_failure(CUDA_INVALID_DEVICE);
    memset(properties, 0, layout.size);
    *(PropertiesHead *)properties = (PropertiesHead){
        .name = "Simulated GPU",
        .uuid = {[15] = visible[device]},
        .memory = MEMORY_OF_A_GPU,
        .shared_memory = 48 << 10,
        .registers = 65536,
        .warp_size = 32,
        .threads_in_a_block = 1024,
        .largest_block = {1024, 1024, 64},
        .largest_grid = {INT32_MAX, 65535, 65535},
    };
    *(int *)(properties + layout.major_at) = 8;  // the first generation with native bf16
    *(int *)(properties + layout.processors_at) = 108;
    *(int *)(properties + layout.threads_at) = 2048;
    return CUDA_OK;
}

int cudaGetDeviceProperties_v2(char *properties, int device) {  // its name in CUDA 12
    return describe(properties, device, (PropertiesLayout){1032, 360, 388, 624});
}

int cudaGetDeviceProperties(char *properties, int device) {  // its name in CUDA 13
    return describe(properties, device, (PropertiesLayout){1008, 360, 384, 604});
}

int cudaDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "0000:%02x:00.0", device + 1);
    return CUDA_OK;
}

#define ANSWER(place, value) { *place = value; return CUDA_OK; }

int cudaDeviceGetAttribute(int *value, int attribute, int device) ANSWER(value, 1)
int cudaDeviceCanAccessPeer(int *can, int device, int peer) ANSWER(can, 1)
int cudaDriverGetVersion(int *version) ANSWER(version, 13020)

// Memory

static int allocate(void **memory, size_t bytes) {
    NEEDS_THE_DRIVER;
    return posix_memalign(memory, 512, bytes) ? cuda_failure(CUDA_OUT_OF_MEMORY) : CUDA_OK;
}

int cudaMalloc(void **memory, size_t bytes) { return allocate(memory, bytes); }

int cudaFree(void *memory) {
    free(memory);
    return CUDA_OK;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    NEEDS_THE_DRIVER;
    *available = *total = MEMORY_OF_A_GPU;
    return CUDA_OK;
}

int cudaMemcpy(void *to, const void *from, size_t bytes) {
    NEEDS_THE_DRIVER;
    memmove(to, from, bytes);
    return CUDA_OK;
}

int cudaMemset(void *to, int value, size_t bytes) {
    NEEDS_THE_DRIVER;
    memset(to, value, bytes);
    return CUDA_OK;
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaMemsetAsync(void *to, int value, size_t bytes) { return cudaMemset(to, value, bytes); }

// Pinned memory, which is remembered so that is_pinned() can tell it from the rest.

typedef struct Pinned {
    const char *start;
    size_t bytes;
    struct Pinned *next;
} Pinned;

static Pinned *pinned;
static pthread_mutex_t pinned_lock = PTHREAD_MUTEX_INITIALIZER;

int cudaHostRegister(void *memory, size_t bytes) {
    NEEDS_THE_DRIVER;
    Pinned *block = malloc(sizeof *block);
    if (!block) return cuda_failure(CUDA_OUT_OF_MEMORY);
    pthread_mutex_lock(&pinned_lock);
    *block = (Pinned){memory, bytes, pinned};
    pinned = block;
    pthread_mutex_unlock(&pinned_lock);
    return CUDA_OK;
}

int cudaHostUnregister(void *memory) {
    pthread_mutex_lock(&pinned_lock);
    Pinned **place = &pinned;
    while (*place && (*place)->start != memory) place = &(*place)->next;
    Pinned *block = *place;
    if (block) *place = block->next;
    pthread_mutex_unlock(&pinned_lock);
    free(block);
    return CUDA_OK;
}

int cudaHostAlloc(void **memory, size_t bytes) {
    int status = allocate(memory, bytes);
    return status ? status : cudaHostRegister(*memory, bytes);
}

int cudaFreeHost(void *memory) {
    cudaHostUnregister(memory);
    return cudaFree(memory);
}

typedef struct {
    enum { UNREGISTERED = 0, PINNED = 1 } kind;
    int device;
    const void *on_device, *on_host;
} PointerAttributes;

int cudaPointerGetAttributes(PointerAttributes *attributes, const char *pointer) {
    NEEDS_THE_DRIVER;
    *attributes = (PointerAttributes){UNREGISTERED, current, pointer, pointer};
    pthread_mutex_lock(&pinned_lock);
    for (Pinned *block = pinned; block; block = block->next)
        if (block->start <= pointer && pointer < block->start + block->bytes) attributes->kind = PINNED;
    pthread_mutex_unlock(&pinned_lock);
    return CUDA_OK;
}

// Streams and events. A stream's handle only has to be unique, and an event holds the time at which it was recorded.

int cudaStreamCreate(uintptr_t *stream) {
    static atomic_uintptr_t next = 4096;
    NEEDS_THE_DRIVER;
    *stream = atomic_fetch_add(&next, 16);
    return CUDA_OK;
}

int cudaStreamCreateWithFlags(uintptr_t *stream) { return cudaStreamCreate(stream); }
int cudaStreamCreateWithPriority(uintptr_t *stream) { return cudaStreamCreate(stream); }
int cudaStreamGetPriority(void *stream, int *priority) ANSWER(priority, 0)
int cudaStreamIsCapturing(void *stream, int *capturing) ANSWER(capturing, 0)
int cudaStreamGetCaptureInfo(void *stream, int *capturing) ANSWER(capturing, 0)
int cudaStreamGetCaptureInfo_v2(void *stream, int *capturing) ANSWER(capturing, 0)

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return CUDA_OK;
}

int cudaStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *data) {
    callback(stream, CUDA_OK, data);
    return CUDA_OK;
}

int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    function(data);
    return CUDA_OK;
}

int cudaEventCreate(struct timespec **event) {
    NEEDS_THE_DRIVER;
    return (*event = calloc(1, sizeof **event)) ? CUDA_OK : cuda_failure(CUDA_OUT_OF_MEMORY);
}

int cudaEventCreateWithFlags(struct timespec **event) { return cudaEventCreate(event); }
int cudaEventDestroy(struct timespec *event) { return cudaFree(event); }
int cudaEventRecord(struct timespec *event) { return clock_gettime(CLOCK_MONOTONIC, event); }
int cudaEventRecordWithFlags(struct timespec *event) { return cudaEventRecord(event); }

int cudaEventElapsedTime(float *milliseconds, struct timespec *start, struct timespec *end)
    ANSWER(milliseconds, (end->tv_sec - start->tv_sec) * 1e3 + (end->tv_nsec - start->tv_nsec) / 1e6)

#define NOTHING_TO_DO(name) int name(void) { return CUDA_OK; }

NOTHING_TO_DO(cuLogsRegisterCallback)
NOTHING_TO_DO(cuLogsUnregisterCallback)
NOTHING_TO_DO(cudaDeviceEnablePeerAccess)
NOTHING_TO_DO(cudaDeviceSynchronize)
NOTHING_TO_DO(cudaEventQuery)
NOTHING_TO_DO(cudaEventSynchronize)
NOTHING_TO_DO(cudaProfilerStart)
NOTHING_TO_DO(cudaProfilerStop)
NOTHING_TO_DO(cudaStreamDestroy)
NOTHING_TO_DO(cudaStreamQuery)
NOTHING_TO_DO(cudaStreamSynchronize)
NOTHING_TO_DO(cudaStreamWaitEvent)
NOTHING_TO_DO(cudaThreadExchangeStreamCaptureMode)
