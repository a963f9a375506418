typedef struct reader reader;

reader *reader_open(char separator);
int reader_fields(const reader *self, const char *line);
void reader_close(reader *self);
