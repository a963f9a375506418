/* Starts the checker, and keeps its lock whole across a fork. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "internal.h"

static void before_fork(void) {
  hold_unwinder();
  lock();
}

static void after_fork_in_parent(void) {
  unlock();
  release_unwinder(false);
}

static void after_fork_in_child(void) {
  memset(tables.counts, 0, sizeof tables.counts);
  unlock();
  release_unwinder(true);
}

/* Fork handlers that were added earlier run inside ours, and may allocate. So ours must be the first. */
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* A free-threaded Python, which alone has this function, would refuse to start. It may be anywhere in the run. */
__attribute__((constructor)) static void allow_free_threading(void) {
  const char *allocator = getenv("PYTHONMALLOC");
  if (!allocator || strcmp(allocator, "malloc") != 0) return;
  if (dlsym(RTLD_DEFAULT, "_Py_MergeZeroLocalRefcount")) unsetenv("PYTHONMALLOC");
  dlerror();
}

static void raise_again(int number) { (void)raise(number); }

/* Only a handler's frame says whether a fault was a read or a write, so see that there is one to read. */
static void leave_signal_frames(void) {
  struct sigaction current,
      ours = {.sa_handler = raise_again, .sa_flags = (int)(SA_RESETHAND | SA_NODEFER | SA_ONSTACK)};
  if (sigaction(SIGSEGV, NULL, &current) == 0 && current.sa_handler == SIG_DFL) sigaction(SIGSEGV, &ours, NULL);
}

static bool has_limit(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

int whydied_guard_start(const GuardSettings *given) {
  if (tables.end) return EALREADY;
  if (has_other_allocator()) return ENOTSUP;
  settings = *given;
  if (has_limit(RLIMIT_AS) || has_limit(RLIMIT_DATA)) return ENOMEM;
  if (!start_pages() || !start_depot() || !start_regions() || !start_padded() || !start_arena()) return ENOMEM;
  start_unwinder();
  redirect_glibc();
  leave_signal_frames();
  return 0;
}

void whydied_guard_set_test(const char *test) {
  lock();
  tables.test = test ? intern(test, strlen(test)) : 0;
  unlock();
}

void whydied_guard_arm(int on) { armed = on && tables.end; }

int64_t whydied_guard_count(int which) { return which >= 0 && which < GUARD_COUNTS ? tables.counts[which] : 0; }
