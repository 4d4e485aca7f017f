// NCCL. Each call sends its data at once, and then waits for what it is to receive: in a group, at the group's end.
#include "simulation.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    char text[128];
} UniqueId;

typedef struct {
    int size, rank;
    int to[MOST_GPUS], from[MOST_GPUS];  // the same socket, except for this rank itself
} Communicator;

enum Call { JOIN, POINT_TO_POINT, BROADCAST, GATHER, ALL_GATHER, ALL_TO_ALL, REDUCE, ALL_REDUCE, REDUCE_SCATTER };
enum { EVERY_RANK = -1, NO_REDUCTION = -1 };

typedef struct {
    Communicator *communicator;
    enum Call call;
    int source;  // a rank, or EVERY_RANK
    void *result;
    size_t count;  // of the values from one rank
    int type, operation;
} Receipt;

static _Thread_local const char *last_failure = "";
static _Thread_local int open_groups, postponed_count;
static _Thread_local Receipt *postponed;

typedef struct {
    Communicator *communicator;
    UniqueId id;
    int gpu;
} Joining;

static _Thread_local Joining joining;  // in a group, a new communicator meets its peers at the group's end
static int join(Joining asked);

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)

int nccl_failure(int status, const char *message) {
    if (status == NCCL_INVALID_USAGE) fprintf(stderr, "NCCL WARN %s\n", message);  // torch does not always ask for it
    last_failure = message;
    return status;
}

const char *ncclGetLastError(void) { return last_failure; }

// Sending and receiving

// With `stride`, each rank gets its own part of the data.
static int send_to(Communicator *own, enum Call call, int target, const char *data, size_t bytes, size_t stride) {
    if (target < EVERY_RANK || target >= own->size) return nccl_failure(NCCL_INVALID_ARGUMENT, "there is no such rank");
    for (int peer = 0; peer < own->size; peer++)
        if (target == EVERY_RANK || target == peer) TRY(send_message(own->to[peer], call, data + peer * stride, bytes));
    return NCCL_OK;
}

static int receive_now(Receipt receipt) {
    Communicator *own = receipt.communicator;
    size_t bytes = receipt.count * size_of_type(receipt.type);
    if (receipt.source != EVERY_RANK) return receive_message(own->from[receipt.source], receipt.call, receipt.result, bytes);
    bool reduces = receipt.operation != NO_REDUCTION;
    char *parts = reduces ? malloc(bytes * own->size + 1) : receipt.result;
    if (reduces && !parts) return nccl_failure(NCCL_SYSTEM_ERROR, "Cannot allocate memory");
    int status = NCCL_OK;
    for (int peer = 0; peer < own->size && !status; peer++)
        status = receive_message(own->from[peer], receipt.call, parts + peer * bytes, bytes);
    if (reduces && !status)
        status = reduce_parts(receipt.result, parts, own->size, receipt.count, receipt.type, receipt.operation);
    if (reduces) free(parts);
    return status;
}

static int receive(Receipt receipt) {
    if (receipt.source < EVERY_RANK || receipt.source >= receipt.communicator->size)
        return nccl_failure(NCCL_INVALID_ARGUMENT, "there is no such rank");
    if (!open_groups) return receive_now(receipt);
    Receipt *longer = realloc(postponed, (postponed_count + 1) * sizeof receipt);
    if (!longer) return nccl_failure(NCCL_SYSTEM_ERROR, "Cannot allocate memory");
    postponed = longer;
    postponed[postponed_count++] = receipt;
    return NCCL_OK;
}

int ncclGroupStart(void) {
    open_groups++;
    return NCCL_OK;
}

int ncclGroupEnd(void) {
    if (!open_groups) return nccl_failure(NCCL_INVALID_USAGE, "ncclGroupEnd: not in a group call");
    if (--open_groups) return NCCL_OK;
    int status = joining.communicator ? join(joining) : NCCL_OK;
    joining.communicator = NULL;
    for (int index = 0; index < postponed_count && !status; index++) status = receive_now(postponed[index]);
    postponed_count = 0;
    return status;
}

// Collectives. Newer releases of NCCL have each one again, with options that change nothing here.

#define BYTES (count * size_of_type(type))
#define WITH_OPTIONS(name) extern __typeof__(name) name##Config __attribute__((alias(#name)));

int ncclSend(const void *data, size_t count, int type, int target, Communicator *own) {
    return send_to(own, POINT_TO_POINT, target, data, BYTES, 0);
}

int ncclRecv(void *result, size_t count, int type, int source, Communicator *own) {
    return receive((Receipt){own, POINT_TO_POINT, source, result, count, type, NO_REDUCTION});
}

int ncclBroadcast(const void *data, void *result, size_t count, int type, int root, Communicator *own) {
    if (own->rank == root) TRY(send_to(own, BROADCAST, EVERY_RANK, data, BYTES, 0));
    return receive((Receipt){own, BROADCAST, root, result, count, type, NO_REDUCTION});
}

int ncclBcast(void *data, size_t count, int type, int root, Communicator *own) {
    return ncclBroadcast(data, data, count, type, root, own);
}

int ncclGather(const void *data, void *result, size_t count, int type, int root, Communicator *own) {
    TRY(send_to(own, GATHER, root, data, BYTES, 0));
    return own->rank == root ? receive((Receipt){own, GATHER, EVERY_RANK, result, count, type, NO_REDUCTION}) : NCCL_OK;
}

int ncclAllGather(const void *data, void *result, size_t count, int type, Communicator *own) {
    TRY(send_to(own, ALL_GATHER, EVERY_RANK, data, BYTES, 0));
    return receive((Receipt){own, ALL_GATHER, EVERY_RANK, result, count, type, NO_REDUCTION});
}

int ncclAlltoAll(const void *data, void *result, size_t count, int type, Communicator *own) {
    TRY(send_to(own, ALL_TO_ALL, EVERY_RANK, data, BYTES, BYTES));
    return receive((Receipt){own, ALL_TO_ALL, EVERY_RANK, result, count, type, NO_REDUCTION});
}

int ncclReduce(const void *data, void *result, size_t count, int type, int operation, int root, Communicator *own) {
    TRY(send_to(own, REDUCE, root, data, BYTES, 0));
    return own->rank == root ? receive((Receipt){own, REDUCE, EVERY_RANK, result, count, type, operation}) : NCCL_OK;
}

int ncclAllReduce(const void *data, void *result, size_t count, int type, int operation, Communicator *own) {
    TRY(send_to(own, ALL_REDUCE, EVERY_RANK, data, BYTES, 0));
    return receive((Receipt){own, ALL_REDUCE, EVERY_RANK, result, count, type, operation});
}

int ncclReduceScatter(const void *data, void *result, size_t count, int type, int operation, Communicator *own) {
    TRY(send_to(own, REDUCE_SCATTER, EVERY_RANK, data, BYTES, BYTES));
    return receive((Receipt){own, REDUCE_SCATTER, EVERY_RANK, result, count, type, operation});
}

WITH_OPTIONS(ncclBroadcast)
WITH_OPTIONS(ncclGather)
WITH_OPTIONS(ncclAllGather)
WITH_OPTIONS(ncclAlltoAll)
WITH_OPTIONS(ncclReduce)
WITH_OPTIONS(ncclAllReduce)
WITH_OPTIONS(ncclReduceScatter)

// Communicators

int ncclGetUniqueId(UniqueId *id) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    memset(id, 0, sizeof *id);
    snprintf(id->text, sizeof id->text, "%d.%ld.%ld", (int)getpid(), (long)now.tv_sec, now.tv_nsec);
    return NCCL_OK;
}

static int new_communicator(Communicator **made, int size, int rank) {
    if (size > MOST_GPUS || rank < 0 || rank >= size) return nccl_failure(NCCL_INVALID_ARGUMENT, "there is no such rank");
    Communicator *own = *made = malloc(sizeof *own);
    if (!own) return nccl_failure(NCCL_SYSTEM_ERROR, "Cannot allocate memory");
    *own = (Communicator){.size = size, .rank = rank};
    for (int peer = 0; peer < size; peer++) own->to[peer] = own->from[peer] = -1;
    return link_in_process(&own->to[rank], &own->from[rank]);
}

// Gives every rank each rank's `mine`, at once, even inside a group.
static int exchange(Communicator *own, const void *mine, void *all, size_t bytes) {
    TRY(send_to(own, JOIN, EVERY_RANK, mine, bytes, 0));
    return receive_now((Receipt){own, JOIN, EVERY_RANK, all, bytes, 0 /* of one byte each */, NO_REDUCTION});
}

static int join(Joining asked) {
    Communicator *own = asked.communicator;
    int size = own->size, rank = own->rank;
    TRY(link_ranks(asked.id.text, size, rank, own->to));
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) own->from[peer] = own->to[peer];
    int gpus[MOST_GPUS];
    TRY(exchange(own, &asked.gpu, gpus, sizeof asked.gpu));
    for (int one = 0; one < size; one++)
        for (int other = 0; other < one; other++)
            if (gpus[one] == gpus[other])
                return nccl_failure(NCCL_INVALID_USAGE, "Duplicate GPU detected: two ranks are on one CUDA device");
    return NCCL_OK;
}

int ncclCommInitRank(Communicator **made, int size, UniqueId id, int rank) {
    TRY(new_communicator(made, size, rank));
    Joining asked = {*made, id, current_gpu()};
    if (!open_groups) return join(asked);
    if (joining.communicator) {  // each would wait for the other, in this one thread
        joining.communicator = NULL;
        note_limit("a rank with several GPUs in one process group");
        return nccl_failure(NCCL_INVALID_USAGE, "torchmatrix's simulated GPUs give a rank one GPU in each group");
    }
    joining = asked;
    return NCCL_OK;
}

WITH_OPTIONS(ncclCommInitRank)

int ncclCommInitRankScalable(Communicator **made, int size, int rank, int id_count, UniqueId *ids) {
    return ncclCommInitRank(made, size, ids[0], rank);
}

// For one process that drives several GPUs, as DataParallel does.
int ncclCommInitAll(Communicator **made, int size) {
    for (int rank = 0; rank < size; rank++) {
        TRY(new_communicator(&made[rank], size, rank));
        for (int peer = 0; peer < rank; peer++) {
            TRY(link_in_process(&made[rank]->to[peer], &made[peer]->to[rank]));
            made[rank]->from[peer] = made[rank]->to[peer];
            made[peer]->from[rank] = made[peer]->to[rank];
        }
    }
    return NCCL_OK;
}

int ncclCommSplit(Communicator *own, int colour, int key, Communicator **made) {
    struct {
        int colour, key;
        UniqueId id;
    } mine = {colour, key}, all[MOST_GPUS];
    ncclGetUniqueId(&mine.id);
    TRY(exchange(own, &mine, all, sizeof mine));
    *made = NULL;
    if (colour < 0) return NCCL_OK;  // this rank joins none of the parts
    int size = 0, rank = 0, member = own->rank;
    for (int peer = 0; peer < own->size; peer++) {
        if (all[peer].colour != colour) continue;
        size++;
        rank += all[peer].key < key || (all[peer].key == key && peer < own->rank);
        member = peer;  // every member ends at the same one, whose id names the part
    }
    return ncclCommInitRank(made, size, all[member].id, rank);
}

// The record itself stays, because torch's watchdog thread may still be asking about it.
int ncclCommDestroy(Communicator *own) {
    for (int peer = 0; own && peer < own->size; peer++) {
        shutdown(own->from[peer], SHUT_RDWR);  // wakes a thread that waits on it
        close(own->from[peer]);
        if (peer == own->rank) close(own->to[peer]);
        own->to[peer] = own->from[peer] = -1;
    }
    return NCCL_OK;
}

#define ANSWER(place, value) { *place = value; return NCCL_OK; }

int ncclCommAbort(Communicator *own) { return ncclCommDestroy(own); }
int ncclCommFinalize(Communicator *own) { return NCCL_OK; }
int ncclCommCount(Communicator *own, int *size) ANSWER(size, own->size)
int ncclCommUserRank(Communicator *own, int *rank) ANSWER(rank, own->rank)
int ncclCommGetAsyncError(Communicator *own, int *status) ANSWER(status, NCCL_OK)
int ncclCommRegister(Communicator *own, void *buffer, size_t bytes, void **handle) ANSWER(handle, buffer)
int ncclCommDeregister(Communicator *own, void *handle) { return NCCL_OK; }
