/* Whose code a file holds, by the rules that the probe gives before it arms the checker. */
#define _GNU_SOURCE
#include <string.h>

#include "internal.h"

enum { MOST_RULES = 256 };

static struct {
  Id text;
  GuardOwner owner;
} rules[MOST_RULES];
static size_t rule_count;

void whydied_guard_add_owner(const char *text, GuardOwner owner) {
  lock();
  if (rule_count < MOST_RULES) {
    rules[rule_count].text = intern(text, strlen(text));
    rules[rule_count++].owner = owner;
  }
  unlock();
}

static bool matches(size_t rule, const char *path, size_t size) {
  const uint64_t *entry = tables.depot + rules[rule].text;
  return memmem(path, size, entry + 1, (uint32_t)*entry);
}

GuardOwner owner_of_path(const char *path, size_t size) {
  for (size_t i = 0; i < rule_count; i++)
    if (rules[i].owner != GUARD_CHOSEN && matches(i, path, size)) return rules[i].owner;
  return GUARD_PROJECT;
}

bool is_chosen_path(const char *path, size_t size) {
  for (size_t i = 0; i < rule_count; i++)
    if (rules[i].owner == GUARD_CHOSEN && matches(i, path, size)) return true;
  return false;
}
