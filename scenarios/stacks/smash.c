/* Copies its argument into a small local buffer. A long one overwrites every return address on the stack. */
#include "../freestanding.h"

NOINLINE static void copy(char *to, const char *from)
{
    while ((*to++ = *from++))
        continue;
}

NOINLINE static int parse_name(const char *text)
{
    char name[8];
    copy(name, text);
    return name[0] == 0;
}

NOINLINE static int parse_request(const char *text) { return parse_name(text); }

NOINLINE static int serve(const char *text) { return parse_request(text); }

int main(int argc, char **argv, char **environment) { return serve(argv[1]); }
