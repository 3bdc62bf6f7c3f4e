/* Division by zero on a core with no divide instruction. As in libgcc, the helpers are written in assembly and lie
 * under a CANTUNWIND entry, where libunwind stops.
 */
#include "../freestanding.h"

__asm__(".pushsection .text.divide, \"ax\"\n"
        ".fnstart\n"
        ".cantunwind\n"
        ".global __aeabi_uidiv\n"
        ".type __aeabi_uidiv, %function\n"
        "__aeabi_uidiv:\n"
        "    cmp r1, #0\n"
        "    beq __aeabi_idiv0\n"
        "    mvn r2, #0\n"
        "1:  add r2, r2, #1\n"
        "    subs r0, r0, r1\n"
        "    bcs 1b\n"
        "    mov r0, r2\n"
        "    bx lr\n"
        ".size __aeabi_uidiv, . - __aeabi_uidiv\n"
        ".type __aeabi_idiv0, %function\n"
        "__aeabi_idiv0:\n"
        "    push {r4, lr}\n"
        "    mov r0, #8\n"
        "    bl raise\n"
        "    pop {r4, pc}\n"
        ".size __aeabi_idiv0, . - __aeabi_idiv0\n"
        ".fnend\n"
        ".popsection");

static inline __attribute__((always_inline)) unsigned share(unsigned total, unsigned parts) { return total / parts; }

NOINLINE static unsigned average(unsigned total, unsigned count) { return share(total, count) + 1; }

int main(int argc, char **argv, char **environment) { return average(100, argc - 1) != 101; }
