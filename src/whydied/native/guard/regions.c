/* Keeps the addresses of an unmapped file, or of unmapped generated code, reserved. A later use then faults, and does
 * not reach the next mapping.
 *
 * Other private memory is left alone: allocators and interpreters cut it up and reuse it as they please.
 */
#define _GNU_SOURCE
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

enum { MOST_REGIONS = 2048, FIXED_NOREPLACE = 0x100000 };
#define MOST_RESERVED (1ULL << 36)

static uint64_t reserved, turn;

bool start_regions(void) {
  tables.regions = reserve(MOST_REGIONS * sizeof(Region), PROT_READ | PROT_WRITE);
  return tables.regions != NULL;
}

static size_t whole_pages(size_t size) { return (size + page - 1) & -page; }

static void forget(Region *region) {
  if (region->state == FREED || region->state == SPARED) {
    next()->munmap(region->start, region->size);
    reserved -= region->size;
  }
  region->state = UNUSED;
}

static bool touches(const Region *region, const char *start, size_t size) {
  return region->state != UNUSED && region->start < start + size && start < region->start + region->size;
}

/* Returns the live region that is exactly this range, and forgets any other that the range touches. A compiler may
 * make a mapping executable a part at a time, so the region of some code grows to the range that holds it. */
static Region *claim(const char *start, size_t size) {
  Region *found = NULL;
  for (Region *region = tables.regions; region < tables.regions + tables.region_count; region++) {
    if (!touches(region, start, size)) continue;
    bool is_within = region->start >= start && region->start + region->size <= start + whole_pages(size);
    if (!found && region->state == LIVE && is_within && (region->is_code || region->size == whole_pages(size))) {
      found = region;
      found->start = (char *)start;
      found->size = whole_pages(size);
    } else {
      forget(region);
    }
  }
  return found;
}

/* Takes turns, so that what was unmapped longest ago goes first. A live region gives way only when all are live. */
static Region *vacancy(void) {
  if (tables.region_count < MOST_REGIONS) return tables.regions + tables.region_count++;
  Region *region = tables.regions + turn++ % MOST_REGIONS;
  for (int tried = 0; tried < MOST_REGIONS && region->state == LIVE; tried++)
    region = tables.regions + turn++ % MOST_REGIONS;
  forget(region);
  return region;
}

static Id name_of(int file) {
  char link[32], path[PATH_MAX];
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  ssize_t size = readlink(link, path, sizeof path);
  return size > 0 ? intern(path, (size_t)size) : 0;
}

/* With MAP_FIXED this is the unmapping too, and a spared region is left as it is. */
static bool retire(Region *region, const Trace *trace, int flags) {
  region->state = UNUSED;
  if (is_limited || !is_chosen_size(region->size)) return false;
  for (Region *old = tables.regions; reserved + region->size > MOST_RESERVED && old < tables.regions + MOST_REGIONS;
       old++)
    if (old->state != LIVE) forget(old);
  bool is_spared = is_spared_size(region->size);
  if (is_spared ? !(flags & MAP_FIXED) : !keep_closed(region->start, region->size, flags)) return false;
  region->state = is_spared ? SPARED : FREED;
  region->freed = site_of(trace);
  reserved += region->size;
  return true;
}

static bool begin(Trace *trace, bool wants_stack) {
  if (!tables.end || !enter()) return false;
  trace->count = 0;
  if (wants_stack) unwind(trace);
  lock();
  return true;
}

static void end(void) {
  unlock();
  leave();
}

GUARD_EXPORT void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  Trace trace;
  if (flags & (MAP_FIXED | FIXED_NOREPLACE) && begin(&trace, false)) {
    Region *replaced = claim(address, size);
    if (replaced) forget(replaced);
    end();
  }
  char *start = next()->mmap(address, size, protection, flags, file, offset);
  bool has_file = !(flags & MAP_ANONYMOUS), is_code = !has_file && protection & PROT_EXEC;
  bool is_followed = armed && (has_file || is_code || flags & MAP_SHARED);
  if (start != MAP_FAILED && is_followed && !(flags & MAP_FIXED) && begin(&trace, true)) {
    Id name = has_file ? name_of(file) : 0;
    *vacancy() = (Region){start, whole_pages(size), LIVE, name, site_of(&trace), {0, 0, 0}, is_code};
    end();
  }
  return start;
}

GUARD_EXPORT void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
  return mmap(address, size, protection, flags, file, offset);
}

GUARD_EXPORT int mprotect(void *address, size_t size, int protection) {
  Trace trace;
  int failed = next()->mprotect(address, size, protection);
  if (!(protection & PROT_READ)) forget_readable(address, size);
  if (!failed && size && armed && protection & PROT_EXEC && begin(&trace, true)) {
    Region *region = tables.regions, *last = region + tables.region_count;
    while (region < last && !touches(region, address, size)) region++;
    if (region == last) *vacancy() = (Region){address, whole_pages(size), LIVE, 0, site_of(&trace), {0, 0, 0}, true};
    end();
  }
  return failed;
}

GUARD_EXPORT int munmap(void *address, size_t size) {
  Trace trace;
  bool is_done = false;
  forget_readable(address, size);
  if (tables.region_count && begin(&trace, true)) {
    Region *region = claim(address, size);
    is_done = region && retire(region, &trace, MAP_FIXED);
    end();
  }
  return is_done ? 0 : next()->munmap(address, size);
}

GUARD_EXPORT void *mremap(void *address, size_t size, size_t new_size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  char *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
  va_end(rest);
  Trace trace;
  if (target && begin(&trace, false)) {
    claim(target, new_size);
    end();
  }
  forget_readable(address, size);
  char *start = next()->mremap(address, size, new_size, flags, target);
  if (start != MAP_FAILED && tables.region_count && begin(&trace, true)) {
    Region *region = claim(address, size);
    if (region) {
      Region now = {start, whole_pages(new_size), LIVE, region->file, region->allocated, {0, 0, 0}, region->is_code};
      if (start != address) retire(region, &trace, 0);
      *(start == address ? region : vacancy()) = now;
    }
    end();
  }
  return start;
}
