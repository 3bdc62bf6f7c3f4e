/* Shared and private mappings of files, mremap, brk, and pages past a file's end. */
#include "probe.h"

enum { RW = PROT_READ | PROT_WRITE };

int main(void)
{
    char byte;
    int fd = memfd_create("probe", 0);
    catch_faults();
    ftruncate(fd, PAGE + 10);
    pwrite(fd, "file", 4, 0);
    volatile char *one = mmap(NULL, 3 * PAGE, RW, MAP_SHARED, fd, 0), *two = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
    volatile char *copy = mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0);
    copy[0] = 'p', one[1] = 'o';
    pwrite(fd, "w", 1, 2), pread(fd, &byte, 1, 1);
    printf("shared: %s, private: %s, read: %c\n", two, copy, byte);
    printf("past the end: %s\n", FAULTS(one[2 * PAGE]) ? fault_name() : "no fault");
    ftruncate(fd, 3 * PAGE);
    printf("once it has grown: %s\n", FAULTS(one[2 * PAGE]) ? fault_name() : "no fault");
    ftruncate(fd, PAGE);
    printf("once it has shrunk: %s\n", FAULTS(one[PAGE]) ? fault_name() : "no fault");
    madvise((char *)copy, PAGE, MADV_DONTNEED);
    printf("private copy dropped: %s\n", copy);
    CHECK("unaligned offset", mmap(NULL, PAGE, RW, MAP_SHARED, fd, 1));
    CHECK("kernel writes to a read-only page", pread(fd, (char *)two, 1, 0));

    char *area = map_pages(4, RW);
    strcpy(area, "moved");
    mprotect(area + 2 * PAGE, PAGE, PROT_NONE);
    CHECK("grow into a neighbour", mremap(area, 2 * PAGE, 3 * PAGE, 0));
    CHECK("across two mappings", mremap(area, 4 * PAGE, 9 * PAGE, MREMAP_MAYMOVE));
    char *moved = mremap(area, 2 * PAGE, 300 * PAGE, MREMAP_MAYMOVE);
    printf("%s, tail %d, old place: %s\n", moved, moved[299 * PAGE], FAULTS(*(volatile char *)area) ? fault_name() : "mapped");
    SHOW("shrinks in place", mremap(moved, 300 * PAGE, PAGE, 0) == moved);
    SHOW("fixed", mremap(moved, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area) == area && area[0] == 'm');

    char *top = sbrk(3 * PAGE);
    top[2 * PAGE] = 1;
    sbrk(-3 * PAGE), sbrk(3 * PAGE);
    SHOW("brk gives zeros again", top[2 * PAGE]);
}
