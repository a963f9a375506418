#include <stddef.h>

typedef void (*digest_progress)(void *context, size_t done, size_t total);

unsigned digest(const unsigned char *data, size_t size, digest_progress progress, void *context);
