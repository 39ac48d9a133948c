/* First fit, to start from. Watch it with: cc -o mine mine.c && vramscope churn --program ./mine --watch */
#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long number;
/* The live blocks, in address order. */
static struct block { number id, start, end; struct block *next; } *live;
static number pool;

/* Answers "OFFSET", or "OFFSET SIZE" if the block is larger than was asked, or "oom". Text after a # is shown in Why. */
static void alloc(number id, number size, number align) {
    number offset = 0;
    for (struct block **link = &live;; link = &(*link)->next) {
        number limit = *link ? (*link)->start : pool;
        offset += (align - offset % align) % align;
        if (offset <= limit && size <= limit - offset) {
            struct block *block = malloc(sizeof *block);
            *block = (struct block){id, offset, offset + size, *link};
            *link = block;
            printf("%llu # the first gap that fits ends at %llu\n", offset, limit);
            return;
        }
        if (!*link) break;
        offset = (*link)->end;
    }
    puts("oom # no gap is large enough");
}

static void release(number id) {
    struct block **link = &live;
    while ((*link)->id != id) link = &(*link)->next;
    struct block *block = *link;
    *link = block->next;
    free(block);
    puts("ok");
}

/* One line comes in, and one must go out at once. To print anything else, use stderr. */
int main(void) {
    char line[128];
    number id, size, align;
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "start %llu", &pool) == 1) puts("ok");
        if (sscanf(line, "alloc %llu %llu %llu", &id, &size, &align) == 3) alloc(id, size, align);
        if (sscanf(line, "free %llu", &id) == 1) release(id);
        fflush(stdout);
    }
}
