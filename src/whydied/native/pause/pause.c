// Preloaded to make every thread but the main one pause after some of its unlocks, so that others overtake it.
//
// Nearly every hand-over between threads goes through a mutex: a pool's queue, a future, and Python's GIL.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  ONE_IN = 20,
  LONGEST_US = 2000,
  BURST_US = 400000,
  // A pause may hold up every other thread, so all the pauses together get one part in this many of the time.
  SHARE = 2,
};

typedef int (*Unlock)(pthread_mutex_t *);

// Any other model of thread-local storage may call malloc, which may unlock a mutex.
static __thread struct {
  bool is_known, is_main;
  unsigned seed;
} self __attribute__((tls_model("initial-exec")));

// Other libraries may unlock before our constructor has run.
static Unlock real_unlock(void) {
  static _Atomic Unlock known;
  if (!known) known = (Unlock)dlsym(RTLD_NEXT, "pthread_mutex_unlock");
  return known;
}

// dlsym takes the loader's lock, which is not safe later in a signal handler or a forked child.
__attribute__((constructor)) static void find_early(void) { real_unlock(); }

static int64_t now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Without a budget, a program that unlocks millions of times would seem to hang. Threads may race for the last of it.
static bool can_afford(int64_t pause) {
  static _Atomic int64_t paid_at;
  int64_t now = now_us(), from = paid_at;
  if (from > now + BURST_US) return false;
  paid_at = (from > now ? from : now) + SHARE * pause;
  return true;
}

static void maybe_pause(void) {
  if (!self.is_known) {
    long thread = syscall(SYS_gettid);
    self.is_known = true;
    self.is_main = thread == getpid();
    self.seed = (unsigned)(now_us() * thread);
  }
  if (self.is_main || rand_r(&self.seed) % ONE_IN) return;
  long pause = rand_r(&self.seed) % LONGEST_US;
  if (!can_afford(pause)) return;
  int error = errno, cancelling;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);  // a sleep is a cancellation point, and an unlock is not
  nanosleep(&(struct timespec){.tv_nsec = pause * 1000}, NULL);
  pthread_setcancelstate(cancelling, NULL);
  errno = error;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
  int result = real_unlock()(mutex);
  maybe_pause();
  return result;
}
