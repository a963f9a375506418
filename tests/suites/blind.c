/* Misuses that only native code can commit, and correct code that looks like them. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char text[9000];
  long (*handler)(void);
  long *count;
} Parser;

static Parser *volatile parser;
static char *volatile bytes;

long follow_unwritten(void) {
  parser = malloc(sizeof(Parser));
  return parser->count[3];
}

long call_unwritten(void) {
  parser = malloc(sizeof(Parser));
  return parser->handler() + 1;
}

/* The fill is in a register, and the fault is through another. */
long follow_wild(void) {
  parser = malloc(sizeof(Parser));
  long fill = (long)parser->count;
  __asm__ volatile("" : "+r"(fill));
  return *(volatile long *)0x4141414141414141 + fill;
}

long follow_pointer_from_slack(void) {
  bytes = calloc(3, sizeof(long *));
  return *((long **)bytes)[3];
}

void add_to_slack(void) {
  bytes = calloc(201, sizeof(double));
  ((double *)bytes)[201] += 0.1;
}

int read_slack(void) {
  bytes = calloc(1, 100);
  return bytes[100];
}

/* Both views point into a block that is too large to guard, and that glibc unmaps in between. */
void free_dangling_views(void) {
  struct View {
    size_t position;
    char *data;
  } *volatile first = malloc(sizeof *first), *volatile second = malloc(sizeof *second);
  bytes = malloc(300u << 20);
  bytes[0] = 1;
  first->position = second->position = 0;
  first->data = second->data = bytes;
  free(first);
  free(bytes);
  free(second);
}

void free_block(void *block) { free(block); }

/* As pocketfft does. */
void align_by_hand(void) {
  for (size_t size = 1; size < 200; size++) {
    bytes = malloc(size + 64);
    char *aligned = (char *)((uintptr_t)bytes & ~(uintptr_t)63) + 64;
    ((char *volatile *)aligned)[-1] = bytes;
    free(((char *volatile *)aligned)[-1]);
  }
}

#ifdef __x86_64__
void count_on_alignment(void) {
  bytes = malloc(24);
  __asm__ volatile("movaps %%xmm0, (%0)" : : "r"(bytes) : "memory");
}
#endif
