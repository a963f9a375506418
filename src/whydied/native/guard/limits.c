/* Keeps the reserved addresses from counting against an RLIMIT_AS that the program sets on itself or on a fork.
 *
 * The kernel gets the limit plus GUARD_RESERVED, and the program reads back what it set. The supervisor takes the
 * addition off again at an exec. A limit that is larger already, as when it was worked out from the process's size,
 * is passed on as it is.
 */
#define _GNU_SOURCE
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

static rlim_t raised(rlim_t limit) { return limit < GUARD_RESERVED ? limit + GUARD_RESERVED : limit; }
static rlim_t lowered(rlim_t limit) { return limit / GUARD_RESERVED == 1 ? limit - GUARD_RESERVED : limit; }

static int change_limit(pid_t pid, int resource, const struct rlimit *new, struct rlimit *old) {
  bool is_ours = tables.end && resource == RLIMIT_AS && (!pid || pid == getpid());
  struct rlimit given;
  if (is_ours && new) {
    given = (struct rlimit){raised(new->rlim_cur), raised(new->rlim_max)};
    new = &given;
  }
  if (syscall(SYS_prlimit64, (long)pid, (long)resource, new, old)) return -1;
  if (is_ours && old) *old = (struct rlimit){lowered(old->rlim_cur), lowered(old->rlim_max)};
  if (is_ours && new) is_limited = new->rlim_cur != RLIM_INFINITY;
  return 0;
}

GUARD_EXPORT int getrlimit(__rlimit_resource_t resource, struct rlimit *old) {
  return change_limit(0, resource, NULL, old);
}

GUARD_EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *new) {
  return change_limit(0, resource, new, NULL);
}

GUARD_EXPORT int prlimit(pid_t pid, __rlimit_resource_t resource, const struct rlimit *new, struct rlimit *old) {
  return change_limit(pid, resource, new, old);
}

GUARD_EXPORT int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *old) {
  return change_limit(0, resource, NULL, (struct rlimit *)old);
}

GUARD_EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *new) {
  return change_limit(0, resource, (const struct rlimit *)new, NULL);
}

GUARD_EXPORT int prlimit64(pid_t pid, __rlimit_resource_t resource, const struct rlimit64 *new, struct rlimit64 *old) {
  return change_limit(pid, resource, (const struct rlimit *)new, (struct rlimit *)old);
}
