/* A spread of ordinary code: callbacks, variadic calls, switches, division, alloca, longjmp and the C library. */
#include <alloca.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include "workload.h"

static jmp_buf escape;

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

NOINLINE static char *phrase(const char *format, ...)
{
    char text[96];
    va_list rest;
    va_start(rest, format);
    vsnprintf(text, sizeof text, format, rest);
    va_end(rest);
    return strdup(text);
}

NOINLINE static uint32_t digest(const char *text, uint32_t depth)
{
    char *copy = strcpy(alloca(strlen(text) + 1), text);
    uint64_t sum = depth;
    for (; *copy; copy++) {
        switch (*copy & 7) {
        case 0: sum += sum / (*copy + 1); break;
        case 1: sum ^= sum << 7; break;
        case 2: sum = sum * 31 + 2; break;
        case 3: sum -= (uint32_t)sum % (depth + 3); break;
        case 4: sum += strtoul(copy, NULL, 16); break;
        default: sum += *copy;
        }
    }
    if (depth == 2 && sum % 5 == 0)
        longjmp(escape, 1);
    return depth < 3 ? (uint32_t)sum ^ digest(text + 1, depth + 1) : (uint32_t)sum;
}

WORKLOAD("phrases", 1000)
{
    char **phrases = calloc(n, sizeof *phrases);
    volatile uint32_t sum = 0, i;
    for (i = 0; i < n; i++)
        phrases[i] = phrase("%x of %u is %.3f", xorshift(i + 1), n, i / 7.0);
    qsort(phrases, n, sizeof *phrases, by_text);
    for (i = 0; i < n; i++) {
        if (!setjmp(escape))
            sum += digest(phrases[i], 0);
        free(phrases[i]);
    }
    return sum;
}
