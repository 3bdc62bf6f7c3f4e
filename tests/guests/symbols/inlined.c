/* Calls inlined three deep, inside blocks, beside code that the linker may discard. */
#include <signal.h>
#include <string.h>

volatile int sink;
int table[64];

static inline __attribute__((always_inline)) int leaf(int x) { return sink = x * 3 + sink; }

static inline __attribute__((always_inline)) int middle(int x)
{
    for (int i = 0; i < x; i++) {
        int scaled = leaf(i);
        if (scaled == 77)
            raise(SIGTRAP);
    }
    return leaf(x) + 1;
}

static inline __attribute__((always_inline)) int top(int x) { return middle(x) ^ middle(x + sink); }

int unused(int x) { return top(x) + top(x + 1) + top(x + 2) + top(x + 3) + top(x + 4) + top(x + 5); }

__attribute__((noinline)) int outer(int x) { return top(x) + table[x & 63]; }

int main(int argc, char **argv)
{
    memcpy(table, argv, argc);
    return outer(argc) + middle(argc);
}
