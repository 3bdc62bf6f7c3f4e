/* Generated ARM code in a page that stays writable, as JITs without W^X have it. It is rewritten 100 times. */
#include <sys/mman.h>
#include "workload.h"

WORKLOAD("jit", 20000)
{
    static uint32_t data[1024];
    uint32_t *code = mmap(NULL, 65536, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), sum = 0;
    CHECK(code != MAP_FAILED);
    for (uint32_t version = 0; version < 100; version++) {
        const uint32_t body[] = {
            0xe3a02b01,           /* mov r2, #1024 */
            0xe5913000,           /* ldr r3, [r1] */
            0xe2833000 | version, /* add r3, r3, #version */
            0xe02301e0,           /* eor r0, r3, r0, ror #3 */
            0xe4810004,           /* str r0, [r1], #4 */
            0xe2522001,           /* subs r2, r2, #1 */
            0x1afffff9,           /* bne to the ldr */
            0xe12fff1e,           /* bx lr */
        };
        for (unsigned i = 0; i < sizeof body / 4; i++)
            code[i] = body[i];
        __builtin___clear_cache((char *)code, (char *)code + sizeof body);
        for (uint32_t i = 0; i < n / 20; i++)
            sum = ((uint32_t(*)(uint32_t, uint32_t *))code)(sum + 1, data);
    }
    return sum;
}
