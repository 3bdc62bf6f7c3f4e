/* Calls a Thumb function through a pointer. With no argument it first clears bit 0, as code that tags pointers does. */
#include "../freestanding.h"

/* Read as ARM, the first two instructions are one that is undefined. */
int callback(void);
__asm__(".pushsection .text.callback, \"ax\"\n"
        ".syntax unified\n"
        ".thumb\n"
        ".balign 4\n"
        ".type callback, %function\n"
        "callback:\n"
        "    movs r0, #0xf0\n"
        "    b 1f\n"
        "1:  bx lr\n"
        ".size callback, . - callback\n"
        ".arm\n"
        ".popsection");

NOINLINE static int dispatch(uintptr_t entry) { return ((int (*)(void))entry)(); }

int main(int argc, char **argv, char **environment)
{
    return dispatch((uintptr_t)callback & (argc > 1 ? ~0u : ~1u)) != 0xf0;
}
