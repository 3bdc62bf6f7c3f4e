/* poll, select, epoll, and the descriptors that stand for events, timers and signals. */
#include "probe.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

static int events(int fd)
{
    struct pollfd entry = {fd, POLLIN | POLLOUT};
    poll(&entry, 1, 0);
    return entry.revents;
}

static int ready(int epoll)
{
    struct epoll_event found[4];
    int count = epoll_wait(epoll, found, 4, 0);
    return count == 1 ? found[0].data.u64 >> 32 : count;
}

static void nothing(int number) {}

int main(void)
{
    int ends[2], epoll = epoll_create1(0);
    uint64_t value;
    struct epoll_event event = {EPOLLIN, {.u64 = 77ull << 32}};
    pipe(ends);
    printf("fresh pipe: %#x %#x; closed: %#x\n", events(ends[0]), events(ends[1]), events(99));
    CHECK("add", epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
    CHECK("add again", epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
    CHECK("add itself", epoll_ctl(epoll, EPOLL_CTL_ADD, epoll, &event));
    CHECK("add a file", epoll_ctl(epoll, EPOLL_CTL_ADD, open("/proc/self/exe", O_RDONLY), &event));
    CHECK("delete a stranger", epoll_ctl(epoll, EPOLL_CTL_DEL, ends[1], &event));
    write(ends[1], "x", 1);
    for (int i = 0; i < 3; i++) {
        event.events = EPOLLIN | (uint32_t[]){0, EPOLLET, EPOLLONESHOT}[i];
        epoll_ctl(epoll, EPOLL_CTL_MOD, ends[0], &event);
        SHOW("first", ready(epoll));
        SHOW("  second", ready(epoll));
        write(ends[1], "x", 1);
        SHOW("  after more", ready(epoll));
    }
    close(ends[1]);
    printf("hung up: %#x\n", events(ends[0]));

    int counter = eventfd(2, EFD_NONBLOCK | EFD_SEMAPHORE);
    for (int i = 0; i < 3; i++)
        SHOW("semaphore", read(counter, &value, 8));
    CHECK("short write", write(counter, &value, 4));
    fd_set set = {0};
    struct timeval wait = {0, 20000};
    FD_SET(counter, &set);
    SHOW("select", select(counter + 1, &set, NULL, NULL, &wait));
    printf("still set: %d, time left: %d\n", FD_ISSET(counter, &set), (int)wait.tv_usec);
    FD_SET(30, &set);
    CHECK("select on a closed one", select(31, &set, NULL, NULL, &wait));

    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 10000000}}, NULL);
    SHOW("timer", poll(&(struct pollfd){timer, POLLIN}, 1, -1));
    SHOW("expirations", read(timer, &value, 8) == 8 ? value : -1);

    sigset_t blocked, none;
    struct signalfd_siginfo info;
    sigemptyset(&none), sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    sigqueue(getpid(), SIGUSR1, (union sigval){42});
    SHOW("signalfd", read(signalfd(-1, &blocked, 0), &info, sizeof info));
    printf("signal %d, code %d, value %d\n", info.ssi_signo, info.ssi_code, info.ssi_int);
    signal(SIGUSR1, nothing);
    raise(SIGUSR1);
    CHECK("ppoll lets it in", ppoll(NULL, 0, NULL, &none));
    sigprocmask(0, NULL, &none);
    SHOW("blocked again", sigismember(&none, SIGUSR1));
}
