/* How restored ranks find each other. Their own PMIx library still believes in the old launch, so a
 * child of `reprise` speaks to the new one for them, at the other end of a stream socket. A request
 * is a 32-bit size and that many bytes. The answer is what every rank has sent, in rank order. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

static inline bool exchange_send(int socket, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t part = send(socket, (const char *) bytes + done, size - done, MSG_NOSIGNAL);
        if (part < 0 && EINTR != errno) {
            return false;
        }
        done += part < 0 ? 0 : (size_t) part;
    }
    return true;
}

static inline bool exchange_receive(int socket, void *bytes, size_t size)
{
    return (ssize_t) size == recv(socket, bytes, size, MSG_WAITALL);
}

static inline bool exchange_gather(int socket, const void *own, uint32_t size, void *all, int ranks)
{
    return exchange_send(socket, &size, sizeof size) && exchange_send(socket, own, size) &&
           exchange_receive(socket, all, (size_t) size * (size_t) ranks);
}

/* A size of 0 has the child finalize PMIx and end. */
static inline void exchange_take_leave(int socket)
{
    uint32_t size = 0;

    (void) (exchange_send(socket, &size, sizeof size) && exchange_receive(socket, &size, 1));
}
