/* An interpreter whose two halves call each other until the stack is used up. */
#include "../freestanding.h"

static int eval(int depth);

NOINLINE static int apply(int depth) { return eval(depth + 1) + 1; }

NOINLINE static int eval(int depth) { return depth < 0 ? 0 : apply(depth) + 1; }

int main(int argc, char **argv, char **environment) { return eval(0); }
