/* A scheduler that polls for work that never comes, and so never prints. */
#include "../freestanding.h"

static volatile int ready;

NOINLINE static int poll_ready(void) { return ready; }

NOINLINE static void schedule(void)
{
    while (!poll_ready())
        continue;
}

int main(int argc, char **argv, char **environment)
{
    schedule();
    write_text(1, "started\n");
    return 0;
}
