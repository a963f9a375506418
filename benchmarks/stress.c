// stress COUNT: forks COUNT children, a few at a time, that die in the ways that are hardest on a tracer.
// Prints the pid and signal of each, as their parent saw them.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, AT_ONCE = 4 };
static pthread_barrier_t together;

static void *fault(void *unused) {
  pthread_barrier_wait(&together);
  *(volatile int *)8 = 0;
  return unused;
}

static void die(int then_killed) {
  pthread_t thread;
  pthread_barrier_init(&together, NULL, THREADS + 1);
  for (int i = 0; i < THREADS; i++) pthread_create(&thread, NULL, fault, NULL);
  pthread_barrier_wait(&together);
  if (then_killed) {
    usleep(getpid() % 40 * 25);
    kill(getpid(), SIGKILL);
  }
  for (;;) pause();
}

int main(int argc, char **argv) {
  int count = atoi(argv[argc - 1]), status;
  for (int i = 0; i < count + AT_ONCE; i++) {
    if (i >= AT_ONCE) {
      pid_t child = wait(&status);
      dprintf(1, "%d %d\n", child, WTERMSIG(status));
    }
    if (i < count && fork() == 0) die(i % 2);
  }
}
