/* Makes the misuse of a block harmless: it has unused bytes on both sides, starts as zeros, and is never freed. */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "internal.h"

enum { STEP = 64, LEAST_PADDING = 256, MOST_PADDING = 1 << 16 };
#define AREA_BYTES (4ULL << 30)

static char *area;
static uint32_t *sizes; /* One for each step of the area. They are apart from it, where no overflow can reach. */
static size_t used = LEAST_PADDING;

bool start_padded(void) {
  if (!(settings.flags & GUARD_SPARE_ALL) && !settings.spared[0]) return true;
  sizes = reserve(AREA_BYTES / STEP * sizeof *sizes, PROT_READ | PROT_WRITE);
  area = reserve(AREA_BYTES, PROT_READ | PROT_WRITE);
  return sizes && area;
}

bool is_padded(const void *block) { return area && (uintptr_t)block - (uintptr_t)area < AREA_BYTES; }

size_t padded_size(const void *block) { return sizes[(size_t)((const char *)block - area) / STEP]; }

void *allocate_padded(size_t size, size_t alignment) {
  size_t padding = size < LEAST_PADDING ? LEAST_PADDING : size < MOST_PADDING ? size : MOST_PADDING;
  size_t step = alignment > STEP ? alignment : STEP;
  lock();
  size_t start = (used + step - 1) & -step;
  bool fits = start + size + padding <= AREA_BYTES;
  if (fits) {
    used = start + size + padding;
    sizes[start / STEP] = (uint32_t)size;
  }
  unlock();
  return fits ? area + start : NULL;
}
