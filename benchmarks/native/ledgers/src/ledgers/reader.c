#include "reader.h"

#include <stdlib.h>
#include <string.h>

struct dialect {
    char separator;
    const char *quotes;
    const char *comments;
};

struct reader {
    const struct dialect *dialect;
};

static const struct dialect standard = {',', "\"'", "#"};

reader *reader_open(char separator)
{
    struct dialect custom = standard;
    reader *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    self->dialect = &standard;
    if (separator != standard.separator) {
        custom.separator = separator;
        self->dialect = &custom;
    }
    return self;
}

int reader_fields(const reader *self, const char *line)
{
    int fields = 1, quoted = 0;
    for (; *line; line++) {
        if (strchr(self->dialect->quotes, *line))
            quoted = !quoted;
        else if (!quoted && strchr(self->dialect->comments, *line))
            break;
        else if (!quoted && *line == self->dialect->separator)
            fields++;
    }
    return fields;
}

void reader_close(reader *self) { free(self); }
