/* The little that the prebuilt guests need of a C library, for the ARM EABI. */
#include <stddef.h>
#include <stdint.h>

#define NOINLINE __attribute__((noinline, noipa))

enum { SYS_exit = 1, SYS_read = 3, SYS_write = 4, SYS_open = 5, SYS_getpid = 20, SYS_kill = 37 };
enum { SYS_sigaction = 174, SYS_mmap2 = 192, SYS_cacheflush = 0xf0002, SYS_set_tls = 0xf0005 };
enum { SIGILL = 4, SIGABRT = 6, SIGFPE = 8 };

int main(int argc, char **argv, char **environment);

static inline __attribute__((always_inline)) long system_call(long number, long a, long b, long c, long d)
{
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    register long r4 __asm__("r4") = -1, r5 __asm__("r5") = 0; /* all that mmap2 needs of them */
    register long r7 __asm__("r7") = number;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r7) : "memory");
    return r0;
}

NOINLINE void write_text(int descriptor, const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    system_call(SYS_write, descriptor, (long)text, length, 0);
}

NOINLINE int raise(int signal) { return system_call(SYS_kill, system_call(SYS_getpid, 0, 0, 0, 0), signal, 0, 0); }

NOINLINE void abort(void)
{
    for (;;)
        raise(SIGABRT);
}

__asm__(".pushsection .text._start, \"ax\"\n"
        ".global _start\n"
        ".type _start, %function\n"
        "_start:\n"
        "    ldr r0, [sp]\n"
        "    add r1, sp, #4\n"
        "    add r2, r1, r0, lsl #2\n"
        "    add r2, r2, #4\n"
        "    bl main\n"
        "    mov r7, #1\n"
        "    svc 0\n"
        ".size _start, . - _start\n"
        ".popsection");
