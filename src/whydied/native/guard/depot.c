/* Keeps each name and each stack once, for good. It points to nothing else, so it outlives what it describes. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

enum { WORDS = 1 << 26, BUCKET_BITS = 19 };

static Id *buckets;
static Id unused = 1;

bool start_depot(void) {
  tables.depot = reserve(WORDS * sizeof *tables.depot, PROT_READ | PROT_WRITE);
  buckets = reserve(sizeof *buckets << BUCKET_BITS, PROT_READ | PROT_WRITE);
  return tables.depot && buckets;
}

static size_t size_of(Id id) { return (uint32_t)tables.depot[id]; }
static const void *data_of(Id id) { return tables.depot + id + 1; }
static Id next_in_bucket(Id id) { return (Id)(tables.depot[id] >> 32); }

static uint64_t hash_of(const char *data, size_t size) {
  uint64_t hash = size, word;
  size_t at = 0;
  for (; at + sizeof word <= size; at += sizeof word) {
    memcpy(&word, data + at, sizeof word);
    hash = (hash ^ word ^ hash >> 29) * GOLDEN;
  }
  for (; at < size; at++) hash = hash * 31 + (uint8_t)data[at];
  return hash * GOLDEN;
}

/* When the depot is full, the answer is the empty id. */
Id intern(const void *data, size_t size) {
  if (!size) return 0;
  Id *bucket = &buckets[hash_of(data, size) >> (64 - BUCKET_BITS)];
  for (Id id = *bucket; id; id = next_in_bucket(id))
    if (size_of(id) == size && memcmp(data_of(id), data, size) == 0) return id;
  size_t words = 1 + (size + 7) / 8;
  if (unused + words > WORDS) return 0;
  Id id = unused;
  unused += (Id)words;
  tables.depot[id] = (uint64_t)*bucket << 32 | size;
  memcpy(tables.depot + id + 1, data, size);
  return *bucket = id;
}
