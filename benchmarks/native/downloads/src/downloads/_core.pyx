cdef extern from "digest.h":
    ctypedef void (*digest_progress)(void *context, size_t done, size_t total) noexcept
    unsigned digest(const unsigned char *data, size_t size, digest_progress progress, void *context)


cdef void report(void *context, size_t done, size_t total) noexcept:
    (<object>context)({"done": done, "total": total})


def checksum(bytes data, progress=None):
    if progress is None:
        return digest(data, len(data), NULL, NULL)
    return digest(data, len(data), report, <void *>progress)
