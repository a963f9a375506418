#include "digest.h"

#include <pthread.h>

enum { BLOCK = 4096, LARGE = 1 << 16 };

struct job {
    const unsigned char *data;
    size_t from, to, total;
    digest_progress progress;
    void *context;
    unsigned sum;
};

static void *work(void *argument)
{
    struct job *job = argument;
    for (size_t i = job->from; i < job->to; i++) {
        job->sum += job->data[i];
        if (job->progress && (i + 1) % BLOCK == 0)
            job->progress(job->context, i + 1, job->total);
    }
    return NULL;
}

unsigned digest(const unsigned char *data, size_t size, digest_progress progress, void *context)
{
    struct job head = {data, 0, size, size, progress, context, 0}, tail = head;
    pthread_t thread;
    tail.from = size / 2;
    int split = size >= LARGE && pthread_create(&thread, NULL, work, &tail) == 0;
    if (split)
        head.to = size / 2;
    work(&head);
    if (split)
        pthread_join(thread, NULL);
    return head.sum + tail.sum;
}
