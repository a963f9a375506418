/* What all the checker's files share: its settings, its tables, and the lock on those. */
#include <errno.h>
#include <pthread.h>

#include "internal.h"

Tables whydied_guard_tables;
GuardSettings settings;
bool armed, is_limited;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local struct {
  bool inside;
  int error;
} thread __attribute__((tls_model("initial-exec"))); /* The other models allocate. */

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

bool enter(void) {
  if (thread.inside) return false;
  thread.inside = true;
  thread.error = errno;
  return true;
}

void leave(void) {
  thread.inside = false;
  errno = thread.error;
}

void count_block(int which) { __atomic_add_fetch(&tables.counts[which], 1, __ATOMIC_RELAXED); }

bool is_chosen_size(size_t size) {
  return size >= settings.smallest && (!settings.largest || size <= settings.largest);
}

bool is_spared_size(size_t size) {
  for (size_t i = 0; i < GUARD_MOST_SPARED && settings.spared[i]; i++)
    if (settings.spared[i] == size) return true;
  return settings.flags & GUARD_SPARE_ALL;
}

Slot *slot_at(const void *address) {
  const SizeClass *class = &tables.classes[(size_t)((const char *)address - tables.start) / CLASS_BYTES];
  ptrdiff_t offset = (const char *)address - class->base;
  return class->slots + (offset < 0 ? 0 : (uint64_t)offset / class->stride);
}
