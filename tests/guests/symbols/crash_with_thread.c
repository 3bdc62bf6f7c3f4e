/* Faults in one thread while another waits in libc. */
#include <pthread.h>
#include <unistd.h>

static volatile int started;

static void *idle(void *unused)
{
    for (started = 1;;)
        pause();
}

__attribute__((noinline)) int poke(int *where) { return *where = VALUE; }

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
    do
        usleep(20000);
    while (!started);
    return poke((int *)0x24) + 1;
}
