// Carries messages between ranks, over Unix sockets that have no file and so leave nothing behind.
// The data travels as a file in memory, so that a sender never waits for its receiver, however large the message.
#include "simulation.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
    int purpose;
    size_t bytes;
} Header;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} Attachment;

static int system_failure(void) {
    if (errno == EPIPE || errno == ECONNRESET) return nccl_failure(NCCL_REMOTE_ERROR, "remote process exited");
    return nccl_failure(NCCL_SYSTEM_ERROR, strerror(errno));
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }

static struct sockaddr_un address_of(const char *group, int rank) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "torchmatrix-%s-%d", group, rank);
    return address;
}

static int call(const char *group, int rank, int peer, int *link) {
    struct sockaddr_un address = address_of(group, peer);
    if ((*link = new_socket()) < 0) return system_failure();
    while (connect(*link, (struct sockaddr *)&address, sizeof address)) {
        if (errno != ECONNREFUSED && errno != EINTR) return system_failure();
        usleep(1000);  // the peer is not listening yet
    }
    return send(*link, &rank, sizeof rank, MSG_NOSIGNAL) < 0 ? system_failure() : NCCL_OK;
}

// A socket without a file has no permissions, so callers of other users are turned away here.
static int answer(int listener, int size, int *links) {
    for (;;) {
        int link = TEMP_FAILURE_RETRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC)), peer;
        if (link < 0) return system_failure();
        struct ucred caller;
        socklen_t length = sizeof caller;
        bool own = !getsockopt(link, SOL_SOCKET, SO_PEERCRED, &caller, &length) && caller.uid == geteuid();
        if (own && TEMP_FAILURE_RETRY(recv(link, &peer, sizeof peer, 0)) == sizeof peer && 0 <= peer && peer < size) {
            links[peer] = link;
            return NCCL_OK;
        }
        close(link);
    }
}

// Fills links[peer] for every other rank of the group: each rank calls the lower ones, and answers the higher.
int link_ranks(const char *group, int size, int rank, int *links) {
    struct sockaddr_un address = address_of(group, rank);
    int listener = new_socket(), status = NCCL_OK;
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, size))
        status = system_failure();
    for (int peer = 0; peer < size && !status; peer++)
        if (peer != rank) status = peer < rank ? call(group, rank, peer, &links[peer]) : answer(listener, size, links);
    close(listener);
    return status;
}

int link_in_process(int *one, int *other) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) return system_failure();
    *one = ends[0];
    *other = ends[1];
    return NCCL_OK;
}

int send_message(int link, int purpose, const void *data, size_t bytes) {
    int file = syscall(SYS_memfd_create, "torchmatrix", 1 /* MFD_CLOEXEC */);
    ssize_t moved = file;
    for (size_t done = 0; done < bytes && moved >= 0; done += moved)
        moved = TEMP_FAILURE_RETRY(write(file, (const char *)data + done, bytes - done));
    if (moved >= 0) {
        Header header = {purpose, bytes};
        Attachment attachment = {.header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
        memcpy(CMSG_DATA(&attachment.header), &file, sizeof file);
        struct msghdr message = {NULL, 0, &(struct iovec){&header, sizeof header}, 1, &attachment, sizeof attachment};
        moved = TEMP_FAILURE_RETRY(sendmsg(link, &message, MSG_NOSIGNAL));
    }
    int status = moved < 0 ? system_failure() : NCCL_OK;
    close(file);
    return status;
}

// Where ranks disagree about the call or its size, real NCCL hangs or computes nonsense. This says so.
int receive_message(int link, int purpose, void *data, size_t bytes) {
    Header header;
    Attachment attachment;
    struct msghdr message = {NULL, 0, &(struct iovec){&header, sizeof header}, 1, &attachment, sizeof attachment};
    ssize_t moved = TEMP_FAILURE_RETRY(recvmsg(link, &message, MSG_CMSG_CLOEXEC));
    if (moved >= 0 && (moved == 0 || message.msg_flags & MSG_CTRUNC)) errno = moved ? EMFILE : EPIPE, moved = -1;
    if (moved < 0) return system_failure();
    int file, status = NCCL_OK;
    memcpy(&file, CMSG_DATA(&attachment.header), sizeof file);
    if (header.purpose != purpose || header.bytes != bytes)
        status = nccl_failure(NCCL_INVALID_USAGE, "the ranks made different collective calls, or gave different sizes");
    for (size_t done = 0; done < bytes && !status; done += moved)
        if ((moved = TEMP_FAILURE_RETRY(pread(file, (char *)data + done, bytes - done, done))) <= 0)
            status = system_failure();
    close(file);
    return status;
}
