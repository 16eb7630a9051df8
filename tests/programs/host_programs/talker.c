/* Threads that send numbered requests of all sizes, ask for squares, and count in the shared region. */
#include "common.h"

#include "channel.h"

enum { THREADS = 3, COUNT = 600 };

static void *talk(void *argument) {
    void (*send)(const void *, size_t) = dlsym(RTLD_DEFAULT, "sw_send");
    ask_t *ask = dlsym(RTLD_DEFAULT, "sw_ask");
    long id = (long)argument;
    char payload[SW_MOST_PAYLOAD];
    for (long number = 0; number < COUNT; number++) {
        size_t size = number == 7 ? sizeof payload : 1 + number * 997 % sizeof payload;
        memset(payload, number, size);
        payload[0] = id;
        send(payload, size);
        long reply[2];
        if (number % 40 == 0) assert(ask(&number, 8, reply, sizeof reply) == 8 && reply[0] == number * number);
        ((long *)SW_SHARED_ADDRESS)[id] += number;
    }
    return 0;
}

static void *wait_for_the_end(void *unused) {
    char reply[SW_MOST_REPLY];
    ((ask_t *)dlsym(RTLD_DEFAULT, "sw_ask"))(0, 0, reply, sizeof reply);
    return puts(reply + sizeof reply - 4), NULL;
}

int main(void) {
    pthread_t threads[THREADS + 1];
    for (long id = 0; id <= THREADS; id++) pthread_create(&threads[id], 0, id < THREADS ? talk : wait_for_the_end, (void *)id);
    for (long id = 0; id <= THREADS; id++) pthread_join(threads[id], 0);
}
