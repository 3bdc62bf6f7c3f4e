/* A runtime that fails as Mono 5.0 did on an ARM926EJ-S. While compiling a method, entered through a generated
 * trampoline, it probes for fast TLS by reading the thread register. Its SIGILL handler then aborts, so a debugger
 * shows only `raise`. With -DFIXED it asks the kernel first. ../build has the command that builds it.
 */
#include "../freestanding.h"

enum { AT_HWCAP = 16, HWCAP_TLS = 1 << 15 };

static unsigned long hardware_capabilities;
static int thread_block;

NOINLINE static void on_illegal_instruction(int signal)
{
    write_text(2, "The runtime caught SIGILL, and is giving up.\n");
    abort();
}

NOINLINE static int have_fast_tls(void)
{
#ifdef FIXED
    if (!(hardware_capabilities & HWCAP_TLS))
        return 0;
#endif
    void *from_kernel = ((void *(*)(void))0xffff0fe0)(), *from_register;
    __asm__ volatile("mrc p15, 0, %0, c13, c0, 3" : "=r"(from_register));
    return from_register == from_kernel;
}

NOINLINE static void emit_prolog(void) { write_text(1, have_fast_tls() ? "fast tls: yes\n" : "fast tls: no\n"); }

NOINLINE static void compile_method(void) { emit_prolog(); }

/* Like any JIT's, this code has no symbol and no unwind table. */
NOINLINE static void *emit_trampoline(void (*target)(void))
{
    uint32_t *code = (uint32_t *)system_call(SYS_mmap2, 0, 4096, 7 /* rwx */, 0x22 /* private, anonymous */);
    code[0] = 0xe92d5fff; /* push {r0-r12, lr} */
    code[1] = 0xe24dd010; /* sub sp, sp, #16 */
    code[2] = 0xe59fc008; /* ldr ip, [pc, #8] */
    code[3] = 0xe12fff3c; /* blx ip */
    code[4] = 0xe28dd010; /* add sp, sp, #16 */
    code[5] = 0xe8bd9fff; /* pop {r0-r12, pc} */
    code[6] = (uint32_t)target;
    system_call(SYS_cacheflush, (long)code, (long)(code + 7), 0, 0);
    return code;
}

NOINLINE static void runtime_invoke(void) { ((void (*)(void))emit_trampoline(compile_method))(); }

int main(int argc, char **argv, char **environment)
{
    while (*environment++)
        continue;
    for (unsigned long *entry = (unsigned long *)environment; entry[0]; entry += 2)
        if (entry[0] == AT_HWCAP)
            hardware_capabilities = entry[1];
    static const long action[5] = {(long)on_illegal_instruction};
    system_call(SYS_sigaction, SIGILL, (long)action, 0, 8);
    system_call(SYS_set_tls, (long)&thread_block, 0, 0, 0);
    runtime_invoke();
    return 0;
}
