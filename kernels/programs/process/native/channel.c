/* The program's end of channel.h. It is in the library, and so may use libc. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layout.h"

enum { PATIENT_CYCLES = 6000000 }; /* About 2 ms, for which a thread spins before it sleeps. */

static void queue(uint32_t asker, const void *payload, size_t size) {
    if (size > SW_MOST_PAYLOAD) {
        fprintf(stderr, "Slicewise: a request has %zu bytes, and the limit is %d.\n", size, SW_MOST_PAYLOAD);
        abort();
    }
    lock(&lasting->ring_lock);
    uint32_t start = lasting->sent.value;
    uint32_t end = start + record_size(size);
    for (uint32_t received = lasting->received.value; end - received > RING_SIZE; received = lasting->received.value)
        wait_while(&lasting->received, received);
    struct header *header = (struct header *)(lasting->ring + start % RING_SIZE);
    *header = (struct header){.sender = asker, .size = size, .record_size = end - start};
    if (size) memcpy(header + 1, payload, size);
    lasting->sent.value = end;
    unlock(&lasting->ring_lock);
    ring_doorbell();
}

void sw_send(const void *payload, size_t size) { queue(0, payload, size); }

/* There is one for each thread that there can be. */
static uint32_t claim_mailbox(void) {
    for (uint32_t index = 0;; index = (index + 1) % MOST_THREADS) {
        uint32_t idle = IDLE;
        if (atomic_compare_exchange_strong(&lasting->mailboxes[index].turn.value, &idle, ASKED)) return index;
    }
}

size_t sw_ask(const void *payload, size_t size, void *reply, size_t room) {
    uint32_t index = claim_mailbox();
    struct mailbox *mailbox = &lasting->mailboxes[index];
    queue(index + 1, payload, size);
    /* Waking takes some 70 microseconds, which would show beside kernels of up to a few milliseconds. */
    uint64_t asked_at = __builtin_ia32_rdtsc();
    while (mailbox->turn.value == ASKED && __builtin_ia32_rdtsc() - asked_at < PATIENT_CYCLES) CALL(SYS_sched_yield);
    wait_while(&mailbox->turn, ASKED);
    size_t copied = mailbox->size < room ? mailbox->size : room;
    if (copied) memcpy(reply, mailbox->reply, copied);
    mailbox->turn.value = IDLE;
    return copied;
}
