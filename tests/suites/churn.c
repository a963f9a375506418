/* Allocates from many threads under the checker, and forks meanwhile. Exits 0 if every block kept its contents. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, HELD = 64, ROUNDS = 6000, FORKS = 20 };

static void *churn(void *seed) {
  unsigned state = (unsigned)(uintptr_t)seed;
  unsigned char *blocks[HELD] = {0};
  size_t sizes[HELD] = {0};
  for (int round = 0; round < (seed ? ROUNDS : 200); round++) {
    int at = rand_r(&state) % HELD;
    size_t size = 1 + (size_t)rand_r(&state) % (round % 50 ? 300 : 300000);
    for (size_t i = 0; i < sizes[at]; i += 37) assert(blocks[at][i] == at);
    if (round % 3 == 0) {
      blocks[at] = realloc(blocks[at], size);
      assert(!sizes[at] || blocks[at][0] == at);
    } else {
      free(blocks[at]);
      blocks[at] = round % 3 == 1 ? calloc(size, 1) : memalign(256, size);
      assert(round % 3 == 1 ? !blocks[at][0] && !blocks[at][size - 1] : (uintptr_t)blocks[at] % 256 == 0);
    }
    assert((uintptr_t)blocks[at] % 16 == 0 && malloc_usable_size(blocks[at]) >= size);
    memset(blocks[at], at, sizes[at] = size);
  }
  for (int at = 0; at < HELD; at++) free(blocks[at]);
  return NULL;
}

/* The addresses of an unmapped range are kept, but a program that asks for them again must get them. */
static void remap(void) {
  int shared = MAP_SHARED | MAP_ANONYMOUS;
  char *first = mmap(NULL, 8192, PROT_READ | PROT_WRITE, shared, -1, 0);
  assert(munmap(first, 8192) == 0);
  char *again = mmap(first, 8192, PROT_READ | PROT_WRITE, shared | MAP_FIXED_NOREPLACE, -1, 0);
  assert(again == first);
  for (int i = 0; i < 5000; i++) munmap(mmap(NULL, 4096, PROT_READ, shared, -1, 0), 4096);
  again[8191] = 1;
}

int main(int count, char **arguments) {
  int (*start)(const uint64_t *) = dlsym(RTLD_DEFAULT, "whydied_guard_start");
  void (*arm)(int) = dlsym(RTLD_DEFAULT, "whydied_guard_arm");
  void (*sweep)(int) = dlsym(RTLD_DEFAULT, "whydied_guard_sweep");
  int64_t (*counted)(int) = dlsym(RTLD_DEFAULT, "whydied_guard_count");
  assert(count == 3);
  uint64_t settings[32] = {atoi(arguments[1]), atoi(arguments[2])};
  assert(start(settings) == 0);
  arm(1);

  errno = EDOM;
  free(malloc(1));
  assert(errno == EDOM);
  remap();

  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, churn, (void *)(i + 1));
  for (int i = 0; i < FORKS; i++) {
    int status;
    if (fork() == 0) _exit(churn(NULL) != NULL);
    assert(wait(&status) > 0 && status == 0);
    sweep(1);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  assert(counted(0) > 100 && (counted(1) > 0) == (atoi(arguments[2]) > 0));
  return 0;
}
