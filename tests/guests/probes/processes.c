/* execve and what survives it, scripts, wait's options, groups and sessions, and threads that end a process. */
#include "probe.h"
#include <pthread.h>
#include <spawn.h>
#include <sys/prctl.h>

static void *leave(void *status) { exit((long)status); }

static void *hold(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }

static int write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    return (write(fd, text, strlen(text)) < 0) | close(fd);
}

int main(int argc, char **argv)
{
    char self[300] = "", text[400], script[40];
    pid_t child;
    pthread_t thread;
    siginfo_t info;
    if (argc > 1) {
        printf("  %d arguments, first [%s], X=%s\n", argc, argv[1], getenv("X"));
        printf("  open: %d %d; ", fcntl(10, F_GETFD), fcntl(11, F_GETFD));
        printf("ignored: %d, handled: %d\n", signal(SIGUSR1, SIG_DFL) == SIG_IGN, signal(SIGSEGV, SIG_DFL) != SIG_DFL);
        return 5;
    }
    readlink("/proc/self/exe", self, sizeof self - 1);
    catch_faults(), signal(SIGUSR1, SIG_IGN);
    dup2(1, 10), dup3(1, 11, O_CLOEXEC);
    posix_spawn(&child, self, NULL, NULL, (char *[]){"a", "b", NULL}, (char *[]){"X=1", NULL});
    show_status("spawned", child);
    SHOW("spawn nothing", posix_spawn(&child, "/nothing", NULL, NULL, argv, NULL));
    sprintf(script, "/tmp/probe-script-%d", getpid());
    sprintf(text, "#! %s  one two \n", self);
    write_file(script, text);
    if (!(child = fork()))
        _exit(execle(script, "a", "b", NULL, (char *[]){"X=2", NULL}));
    show_status("script", child);
    CHECK("not a program", write_file(script, "text") ?: execv(script, argv));
    CHECK("a directory", execv("/tmp", argv));
    unlink(script);

    if (!(child = fork()))
        for (;;)
            pause();
    CHECK("its own group", setpgid(child, child));
    SHOW("getpgid", getpgid(child) == child);
    kill(-child, SIGSTOP);
    SHOW("stopped", waitid(P_PID, child, &info, WSTOPPED) ?: info.si_code);
    kill(child, SIGCONT);
    SHOW("continued", waitid(P_PGID, child, &info, WCONTINUED) ?: info.si_code);
    kill(child, SIGTERM);
    SHOW("looked at", waitid(P_ALL, 0, &info, WEXITED | WNOWAIT) ?: info.si_status);
    show_status("reaped", child);
    CHECK("gone", kill(child, 0));
    if (!(child = fork()))
        _exit((setsid() == getpid()) + 2 * (setsid() < 0));
    show_status("session", child);
    if (!(child = fork()))
        pthread_create(&thread, NULL, leave, (void *)9), pause();
    show_status("a thread exits", child);
    signal(SIGCHLD, SIG_IGN);
    if (!fork())
        _exit(0);
    CHECK("no zombies", wait(NULL));

    pthread_mutex_t mutex;
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust), pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &robust);
    pthread_create(&thread, NULL, hold, &mutex), pthread_join(thread, NULL);
    printf("robust mutex: %s\n", strerrorname_np(pthread_mutex_lock(&mutex)));
    prctl(PR_SET_NAME, "a name that is too long"), prctl(PR_GET_NAME, text);
    puts(text);
}
