/* Needs no library, and makes a compiler use most of what it has: tables, floats, strings, pointers and calls. */
static const char *const words[] = {"zero", "one", "two", "three"};
int counter = 5, zeros[10];
#ifdef TLS
__thread int mine = 7, blank;
#else
int mine = 7, blank;
#endif

__attribute__((noinline)) static int length(const char *text)
{
    int hash = 0;
    while (*text)
        hash = hash * 31 + *text++;
    return hash;
}

__attribute__((noinline)) int choose(int n)
{
    switch (n) {
    case 0: return counter++;
    case 1: return length(words[counter & 3]);
    case 2: return zeros[3] += 0x12345678;
    case 3: return mine++ + blank--;
    case 4: return (short)(counter * 40000) >> 2;
    case 5: return (long long)counter * 0x7654321fll >> 29;
    case 6: return counter > 5 ? -counter : counter << 9;
    default: return n;
    }
}

int (*volatile indirect)(int) = choose;

int entry(int rounds)
{
    unsigned total = 0;
    for (int i = 0; i < rounds; i++)
        total = total * 33 + (i & 8 ? indirect(i & 7) : choose(i & 7));
#if defined __ARM_FP || defined __x86_64__
    total += (int)(counter * 2.625 + mine * 0.3f);
#endif
    return total & 0x7fffffff;
}
