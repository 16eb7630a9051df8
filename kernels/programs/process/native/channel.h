/* How code within the program talks to its supervisor. A checkpoint may fall anywhere in these calls. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Memory that the program and its supervisor both have at this address. Only pages in use cost anything. */
#define SW_SHARED_ADDRESS (512ul << 30)
#define SW_SHARED_SIZE (64ul << 30)

enum { SW_MOST_PAYLOAD = 64 << 10, SW_MOST_REPLY = 4 << 10 };

/* Queues a request that has no reply. The supervisor gets all requests in the order in which they were queued. */
void sw_send(const void *payload, size_t size);

/* Queues a request, and waits for the reply. Copies at most `room` bytes of it, and returns how many. */
size_t sw_ask(const void *payload, size_t size, void *reply, size_t room);
