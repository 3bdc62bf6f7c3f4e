/* Descriptors and file contents: dup, fcntl, vectors, sizes, copies between files, links and times. */
#include "probe.h"
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

static void contents(int fd)
{
    char text[64] = "";
    long size = pread(fd, text, sizeof text - 1, 0);
    for (long i = 0; i < size; i++)
        text[i] = text[i] ?: '.';
    printf("  [%s]\n", text);
}

static void locks(void)
{
    int fd = open("a", O_RDWR), other = open("a", O_RDWR);
    struct flock lock = {.l_type = F_WRLCK, .l_start = 10, .l_len = 10}, hole = {.l_type = F_UNLCK, .l_start = 12, .l_len = 2};
    CHECK("lock", fcntl(fd, F_SETLK, &lock) | fcntl(fd, F_SETLK, &hole));
    CHECK("flock", flock(fd, LOCK_EX));
    CHECK("flock by another description", flock(other, LOCK_SH | LOCK_NB));
    pid_t child = fork();
    if (!child) {
        CHECK("child locks the same", fcntl(fd, F_SETLK, &lock));
        hole.l_type = F_WRLCK;
        CHECK("child locks the hole", fcntl(fd, F_SETLK, &hole));
        lock.l_start = 13;
        fcntl(fd, F_GETLK, &lock);
        printf("held: %d+%d by parent: %d\n", (int)lock.l_start, (int)lock.l_len, lock.l_pid == getppid());
        _exit(0);
    }
    show_status("child", child);
    close(fd);
    CHECK("flock after close", flock(other, LOCK_SH | LOCK_NB));
    close(other);
}

static void names(void)
{
    struct stat status;
    struct timespec times[2] = {{5, 6}, {7, 8}};
    char path[5000];
    CHECK("link", link("a", "hard"));
    CHECK("link again", link("a", "hard"));
    CHECK("rename onto its own link", rename("a", "hard"));
    CHECK("no replace", renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_NOREPLACE));
    CHECK("chmod and times", chmod("a", 0604) | utimensat(AT_FDCWD, "a", times, 0) | stat("hard", &status));
    printf("links=%d mode=%o mtime=%d.%d\n", (int)status.st_nlink, status.st_mode, (int)status.st_mtime, (int)status.st_mtim.tv_nsec);
    CHECK("mkdirs", mkdir("d", 0755) | mkdir("d/e", 0755) | symlink("loop", "loop") | symlink("d/e", "deep") | symlink("new", "dangling"));
    CHECK("into itself", rename("d", "d/e/f"));
    CHECK("loop", open("loop", O_RDONLY));
    CHECK("dot-dot follows the link", access("deep/../e", F_OK));
    CHECK("trailing slash on a file", open("a/", O_RDONLY));
    CHECK("empty path", stat("", &status));
    CHECK("create through a dangling link", close(open("dangling", O_CREAT | O_WRONLY, 0600)) | unlink("new"));
    CHECK("write a directory", open("d", O_WRONLY));
    CHECK("rmdir dot", rmdir("d/e/."));
    CHECK("bad pointer", open((char *)8, O_RDONLY));
    memset(path, 'x', sizeof path);
    path[300] = 0;
    CHECK("long name", open(path, O_RDONLY));
    int directory = open("d", O_PATH);
    CHECK("read O_PATH", read(directory, path, 1));
    CHECK("enter and remove", fchdir(directory) | chdir("e") | unlinkat(directory, "e", AT_REMOVEDIR));
    CHECK("getcwd when removed", syscall(SYS_getcwd, path, sizeof path));
    CHECK("create when removed", creat("x", 0600));
    CHECK("clean up", fchdir(directory) | chdir("..") | rmdir("d") | unlink("loop") | unlink("deep") | unlink("dangling") | unlink("hard"));
}

int main(void)
{
    char directory[] = "/tmp/probe-XXXXXX", text[8];
    int ends[2], count;
    chdir(mkdtemp(directory));
    int a = open("a", O_RDWR | O_CREAT | O_CLOEXEC, 0600), b = open("b", O_RDWR | O_CREAT, 0600);
    SHOW("writev", writev(a, (struct iovec[]){{"abc", 3}, {"", 0}, {"defgh", 5}}, 3));
    SHOW("dup shares the offset", lseek(dup2(a, 20), 0, SEEK_CUR));
    SHOW("dup clears close-on-exec", fcntl(20, F_GETFD));
    SHOW("F_DUPFD", fcntl(a, F_DUPFD, 20));
    CHECK("dup3 onto itself", dup3(a, a, 0));
    CHECK("close_range", close_range(20, 30, 0));
    CHECK("closed", fcntl(21, F_GETFD));
    SHOW("preadv", preadv(a, (struct iovec[]){{text, 2}, {text + 4, 4}}, 2, 5));
    CHECK("negative offset", pread(a, text, 1, -1));
    CHECK("bad buffer", pread(a, (void *)8, 1, 0));
    CHECK("append", fcntl(a, F_SETFL, O_APPEND) | (pwrite(a, "!", 1, 0) - 1) | fcntl(a, F_SETFL, 0));
    CHECK("shrink and grow", ftruncate(a, 6) | truncate("a", 10));
    contents(a);
    SHOW("sendfile", sendfile(b, a, &(off_t){1}, 3));
    SHOW("copy_file_range", copy_file_range(a, &(off64_t){4}, b, NULL, 2, 0));
    pipe2(ends, O_NONBLOCK);
    CHECK("empty pipe", read(ends[0], text, 1));
    CHECK("seek a pipe", lseek(ends[0], 0, SEEK_SET));
    CHECK("write the read end", write(ends[0], text, 1));
    SHOW("splice in", splice(a, &(off64_t){0}, ends[1], NULL, 4, 0));
    SHOW("FIONREAD", ioctl(ends[0], FIONREAD, &count) ?: count);
    SHOW("splice out", splice(ends[0], NULL, b, NULL, 9, 0));
    contents(b);
    for (count = 0; write(ends[1], text, 8) > 0; count += 8)
        continue;
    SHOW("a pipe holds", count);
    CHECK("terminal", ioctl(a, TIOCGWINSZ, text));
    CHECK("/dev/full", write(open("/dev/full", O_WRONLY), text, 1));
    locks();
    names();
    CHECK("clean up", unlink("a") | unlink("b") | rmdir(directory));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16});
    while ((count = dup(0)) >= 0)
        a = count;
    CHECK("too many", count);
    SHOW("last descriptor", a);
}
