// A stand-in for a native extension: each function goes wrong in one ordinary way.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define API extern "C"

// Hidden, so that stripping the library takes its name away.
extern "C" __attribute__((visibility("hidden"))) int read_header(volatile int *block) { return *block; }
API int parse_block(long address) { return read_header((int *)address) + 1; }

API void check_rank(int rank) {
  if (rank == 2) return;
  fprintf(stderr, "F shape.cc:41] Check failed: rank == 2 (%d vs. 2)\n", rank);
  abort();
}

API void set_stride(int stride) { assert(stride > 0); }

API void *prefetch_loop(void *) { return (void *)(long)parse_block(16); }
API void prefetch() {
  pthread_t thread;
  pthread_create(&thread, nullptr, prefetch_loop, nullptr);
  pthread_join(thread, nullptr);
}

API int walk_tree(int depth) {
  volatile char label[128] = {1};
  return depth < 0 ? 0 : walk_tree(depth + 1) + label[0];
}

API void release_buffer() {
  void *volatile buffer = malloc(48);
  free(buffer);
  free(buffer);
}

API void lookup_key() { throw std::out_of_range("no such key: weights"); }
API int bucket_mean(int total, int count) { return total / count; }
API int call_back(int (*callback)()) { return callback() + 1; }

// A library that keeps a callback's address, and a handle that only the thread which opened it may close.
static int (*listener)();
API void set_listener(int (*callback)()) { listener = callback; }
API int notify() { return listener() + 1; }
static pthread_t opener;
API void open_window() { opener = pthread_self(); }
API void close_window() { assert(pthread_equal(opener, pthread_self())); }

// A context whose end waits until its sockets are closed.
static volatile int sockets;
API void count_sockets(int change) { sockets = sockets + change; }
API void end_context() {
  while (sockets) pause();
}

API void wide_kernel() {
#ifdef __aarch64__
  asm("udf #0");  // there, __builtin_trap is a breakpoint
#else
  __builtin_trap();
#endif
}

API void solver_stop() {
  fputs("solver: parameter 4 had an illegal value\n", stderr);
  exit(0);
}

API void destroy_cache() { parse_block(0); }
API void open_cache() { atexit(destroy_cache); }

// A fault that its owner handles, as a JVM or a garbage collector does.
static char *guard;
static void open_guard(int) { mprotect(guard, 4096, PROT_READ | PROT_WRITE); }
API int touch_guard() {
  guard = (char *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct sigaction ours = {}, theirs;
  ours.sa_handler = open_guard;
  sigaction(SIGSEGV, &ours, &theirs);
  *(volatile char *)guard = 7;
  sigaction(SIGSEGV, &theirs, nullptr);
  return *guard;
}

// A crash reporter that turns a fault into an abort.
API void install_crash_reporter() {
  signal(SIGSEGV, [](int) { abort(); });
}

// All threads but the first fault at once. The first joins in, or races them with SIGKILL.
static pthread_barrier_t gate;
static void *stampede_thread(void *) {
  pthread_barrier_wait(&gate);
  return (void *)(long)parse_block(8);
}
API void stampede(int threads, bool then_kill) {
  pthread_barrier_init(&gate, nullptr, threads);
  for (int i = 1; i < threads; i++) {
    pthread_t thread;
    pthread_create(&thread, nullptr, stampede_thread, nullptr);
  }
  pthread_barrier_wait(&gate);
  if (then_kill) kill(getpid(), SIGKILL);
  parse_block(8);
}

struct Shape {
  Shape() { measure(); }
  void measure() { area(); }
  virtual void area() = 0;
};
API void make_shape() {
  struct Square : Shape {
    void area() override {}
  } square;
}

// A pool that nobody closes. Returns how many of its threads could not be started.
static void *idle_thread(void *begun) {
  if (begun) __atomic_store_n((bool *)begun, true, __ATOMIC_SEQ_CST);
  for (;;) pause();
}
API int open_pool(int threads) {
  pthread_t thread;
  for (; threads; threads--) {
    bool begun = false;
    if (pthread_create(&thread, nullptr, idle_thread, &begun) != 0) break;
    while (!__atomic_load_n(&begun, __ATOMIC_SEQ_CST)) usleep(50);  // or its stack would be empty
  }
  return threads;
}

// Two ways to give up on a pool: without a word, and as OpenBLAS does.
API void require_pool(int threads) {
  if (open_pool(threads)) abort();
}
API void interrupt_host() {
  fputs("OpenBLAS blas_thread_init: pthread_create failed for thread 3 of 4: Resource temporarily unavailable\n", stderr);
  raise(SIGINT);
}

API void require_descriptors(int count) {
  while (count--)
    if (dup(0) < 0) abort();
}

API void reserve_arena(long bytes) {
  if (mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) abort();
}

// Neighbours differ in protection, so the kernel cannot merge them.
API void map_pages(int count) {
  while (count--) mmap(nullptr, 4096, count % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

API void wait_for_device() { idle_thread(nullptr); }
API void poll_device() {
  for (volatile bool ready = false; !ready;) {
  }
}

// The last of so many threads to come in faults, while the others are still at work.
API void update_index(int threads) {
  static int inside;
  if (__atomic_add_fetch(&inside, 1, __ATOMIC_SEQ_CST) == threads) parse_block(8);
  for (volatile bool done = false; !done;) {
  }
}

// A thread that faults once the process has begun to exit, and an exit that waits for that.
static volatile bool exiting;
API void outlive_python() {
  while (!exiting) usleep(1000);
  parse_block(8);
}
API void delay_exit() {
  usleep(100000);
  atexit([] {
    exiting = true;
    pause();
  });
}
