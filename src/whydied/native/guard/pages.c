/* Opens and closes pages: with the guard regions of Linux 6.13, or with mprotect, which costs two mappings a block. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "internal.h"

/* The headers of older systems lack these. */
enum { POPULATE_WRITE = 23, GUARD_INSTALL = 102, GUARD_REMOVE = 103, PROCESS_MADVISE = 440, THIS_THREAD = -10000 };
enum { UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, MOST_AT_ONCE = 64, KNOWN_PAGES = 4096 };

size_t page;
static char *unreserved;
static size_t room;
static uintptr_t known_readable[KNOWN_PAGES];

char *page_below(const char *address) { return (char *)((uintptr_t)address & -page); }
char *page_above(const char *address) { return page_below(address + page - 1); }

/* The kernel merges closed neighbours only if their flags are equal, so none of them may get advice such as
 * MADV_NOHUGEPAGE. Unmerged, each freed block would keep two of the process's mappings. */
static char *map_closed(char *start, size_t size, int flags) {
  char *got = next()->mmap(start, size, PROT_NONE, UNBACKED | flags, -1, 0);
  return got == MAP_FAILED ? NULL : got;
}

/* All the addresses are taken at once, so that a limit refuses all of them or none. */
bool start_pages(void) {
  page = (size_t)getpagesize();
  unreserved = map_closed(NULL, GUARD_RESERVED, 0);
  room = unreserved ? GUARD_RESERVED : 0;
  return unreserved;
}

/* A closed page follows each part. */
void *reserve(size_t size, int protection) {
  char *start = unreserved;
  size_t taken = (size_t)(page_above(start + size) - start) + page;
  if (taken > room || next()->mprotect(start, size, protection)) return NULL;
  if (protection != PROT_NONE) madvise(start, size, MADV_NOHUGEPAGE);
  unreserved += taken;
  room -= taken;
  return start;
}

/* Puts addresses that cannot be touched at `start`. Without MAP_FIXED in `flags`, only if nothing is there. */
bool keep_closed(char *start, size_t size, int flags) {
  char *got = map_closed(start, size, flags);
  if (got && got != start) next()->munmap(got, size);
  return got == start;
}

bool has_guard_regions(void) {
  char *trial = reserve(page, PROT_READ | PROT_WRITE);
  /* An emulator may accept advice that it does not know. */
  return trial && madvise(trial, page, GUARD_INSTALL) == 0 && !readable_now(trial);
}

/* Makes addresses ready for guard regions, all closed. */
bool prepare_regions(char *start, size_t size) {
  madvise(start, size, MADV_NOHUGEPAGE);
  return open_pages(start, size, false) && madvise(start, size, GUARD_INSTALL) == 0;
}

bool open_pages(char *start, size_t size, bool by_regions) {
  return !(by_regions ? madvise(start, size, GUARD_REMOVE) : next()->mprotect(start, size, PROT_READ | PROT_WRITE));
}

/* Opens single pages and backs them with memory. Two calls for all are far cheaper than a call and a fault for each. */
bool open_and_fill(char *const *pages, size_t count) {
  static bool refused;
  struct iovec ranges[MOST_AT_ONCE];
  if (!refused && count <= MOST_AT_ONCE) {
    for (size_t i = 0; i < count; i++) ranges[i] = (struct iovec){pages[i], page};
    if (syscall(PROCESS_MADVISE, (long)THIS_THREAD, ranges, count, (long)GUARD_REMOVE, 0L) == (long)(count * page)) {
      syscall(PROCESS_MADVISE, (long)THIS_THREAD, ranges, count, (long)POPULATE_WRITE, 0L);
      return true;
    }
    refused = true;
  }
  for (size_t i = 0; i < count; i++)
    if (!open_pages(pages[i], page, true)) return false;
  return true;
}

/* Either way gives the memory back. Guard regions are refused after mlockall, and the block then stays open. */
void close_pages(char *start, size_t size, bool by_regions) {
  bool is_closed = by_regions ? madvise(start, size, GUARD_INSTALL) == 0 : keep_closed(start, size, MAP_FIXED);
  if (!is_closed) memset(start, 0, size); /* calloc counts on fresh pages. */
}

/* The kernel copies a signal mask in before it looks at the rest, so an invalid request tests an address. */
static bool kernel_can_read(const void *address) {
  int saved = errno;
  bool can = syscall(SYS_rt_sigprocmask, -1L, address, NULL, sizeof(uint64_t)) == -1 && errno == EINVAL;
  errno = saved;
  return can;
}

bool readable_now(const void *address) {
  if ((uintptr_t)address < page || (uintptr_t)address % sizeof(void *)) return false;
  if (!in_arena(address)) return kernel_can_read(address);
  const Slot *slot = slot_at(address);
  return slot->state == LIVE && (size_t)((const char *)address - slot->start) < slot->size;
}

/* Frames are read with no lock of the interpreter's, and in the middle of a greenlet's switch they hold anything.
 * The cache does not see glibc give pages back, so it is no good for a pointer that may dangle. */
bool readable(const void *address) {
  if (in_arena(address) || (uintptr_t)address < page || (uintptr_t)address % sizeof(void *))
    return readable_now(address);
  uintptr_t number = (uintptr_t)address >> 12, *known = &known_readable[number % KNOWN_PAGES];
  if (*known == number) return true;
  if (!kernel_can_read(address)) return false;
  *known = number;
  return true;
}

void forget_readable(const char *start, size_t size) {
  for (size_t i = 0; i <= size >> 12 && i < KNOWN_PAGES; i++)
    known_readable[(((uintptr_t)start >> 12) + i) % KNOWN_PAGES] = 0;
}
