// Faults at the end of awkward call chains. The argument picks one.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION extern "C" __attribute__((noipa))

static jmp_buf back;
static volatile size_t length = 96;
static char alternate[65536];
static int (*volatile action)(void);

FUNCTION int crash() { return *(volatile int *)8; }

FUNCTION int smash()
{
    char buffer[8];
    memset(buffer, 'A', length);
    return ((volatile char *)buffer)[0];
}

FUNCTION int inner() { return action() + 1; }
FUNCTION int tail() { return inner(); }
FUNCTION int outer() { return tail() + 1; }
FUNCTION int jumper(int depth) { return depth ? jumper(depth - 1) * 3 % 7 : (longjmp(back, 1), 0); }
FUNCTION int thrower(int depth) { return depth ? thrower(depth - 1) * 3 % 7 : throw 1; }
FUNCTION void handler(int) { _exit(outer()); }
FUNCTION int waiter() { return raise(SIGUSR1) + 1; }
FUNCTION void *worker(void *) { return (void *)(long)(outer() + 1); }

int main(int argc, char **argv)
{
    action = !strcmp(argv[1], "crash") ? crash : !strcmp(argv[1], "smash") ? smash : nullptr;
    if (!strcmp(argv[2], "longjmp") && !setjmp(back))
        jumper(3);
    try {
        if (!strcmp(argv[2], "exception"))
            thrower(3);
    } catch (int) {
    }
    if (!strcmp(argv[2], "signal")) {
        stack_t stack = {alternate, 0, sizeof alternate};
        struct sigaction how = {};
        how.sa_handler = handler, how.sa_flags = SA_ONSTACK;
        sigaltstack(&stack, nullptr), sigaction(SIGUSR1, &how, nullptr);
        return waiter() + 1;
    }
    pthread_t thread;
    if (!strcmp(argv[2], "thread"))
        pthread_create(&thread, nullptr, worker, nullptr), pthread_join(thread, nullptr);
    char echo[8];
    write(1, echo, read(0, echo, sizeof echo));
    return outer() + 1;
}
