/* Stores through a null pointer three calls deep. It is linked without .eh_frame_hdr, which libunwind needs to find
 * function bounds, and stripped, so that only .eh_frame itself has them.
 */
#define NOINLINE __attribute__((noinline, noipa))

int *volatile cell;

NOINLINE int level3(int n) { return *cell = n; }
NOINLINE int level2(int n) { return level3(n) + 2; }
NOINLINE int level1(int n) { return level2(n) + 1; }

void _start(void)
{
    level1(1);
    __builtin_trap();
}
