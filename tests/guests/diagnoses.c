/* One way to die for each argument. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)

static const int constant = 1;
static volatile int zero, length = 40;

__attribute__((noinline)) static int recurse(int depth) { return zero ? 0 : recurse(depth + 1) + zero; }
__attribute__((noinline)) static void *in_thread(void *unused) { return (void *)recurse(0); }

__attribute__((noinline)) static int large_frame(void)
{
    volatile char array[16 << 20];
    array[zero] = 1;
    return array[zero];
}

__attribute__((noinline, stack_protect)) static int overrun(void)
{
    char buffer[8];
    memset(buffer, 'A', length);
    return ((volatile char *)buffer)[0];
}

int main(int argc, char **argv)
{
    pthread_t thread;
    volatile char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (IS("assert"))
        assert(zero);
    if (IS("abort"))
        abort();
    if (IS("canary"))
        return overrun();
    if (IS("double-free")) {
        void *volatile block = malloc(8);
        free(block);
        free(block);
    }
    if (IS("divide"))
        return argc / zero;
    if (IS("raise-fpe"))
        raise(SIGFPE);
    if (IS("raise-segv"))
        raise(SIGSEGV);
    if (IS("raise-ill"))
        raise(SIGILL);
    if (IS("trap"))
        __builtin_trap();
    if (IS("constant"))
        *(volatile int *)&constant = 2;
    if (IS("guard") && !mprotect((void *)page, 4096, PROT_NONE))
        return page[0];
    if (IS("past-end") && !munmap((void *)(page + 4096), 4096))
        return page[4100];
    if (IS("past-file"))
        return ((volatile char *)mmap(NULL, 64 << 20, PROT_READ, MAP_PRIVATE, open(argv[0], O_RDONLY), 0))[32 << 20];
    if (IS("large-frame"))
        return large_frame();
    if (IS("thread-stack")) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, 64 << 10);
        pthread_create(&thread, &attributes, in_thread, NULL);
        pthread_join(thread, NULL);
    }
    if (IS("null-call"))
        ((void (*)(void))zero)();
    return 0;
}
