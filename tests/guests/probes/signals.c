/* Masks, queues, handler flags, timers, and floating-point state across a handler. */
#include "probe.h"
#include <fenv.h>
#include <sys/time.h>
#include <time.h>

static volatile int ticks;

static void tell(int number, siginfo_t *info, void *context)
{
    sigset_t now;
    sigprocmask(0, NULL, &now);
    printf("  signal %d, code %d, value %d, blocked %d\n", number, info->si_code,
           info->si_code == SI_QUEUE || info->si_code == SI_TIMER ? info->si_value.sival_int : 0, sigismember(&now, number));
}

static void tick(int number, siginfo_t *info, void *context)
{
    static volatile double scratch = 3;
    scratch = scratch * 1.5 / (ticks + 2);
    ticks++;
}

int main(void)
{
    sigset_t all, none, pending;
    siginfo_t info;
    sigfillset(&all), sigemptyset(&none);
    CHECK("catch SIGKILL", signal(SIGKILL, SIG_IGN));
    CHECK("signal 65", kill(getpid(), 65));
    handle(SIGUSR1, tell, 0), handle(SIGUSR2, tell, SA_NODEFER | SA_RESETHAND), handle(40, tell, 0);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int i = 1; i <= 2; i++)
        sigqueue(getpid(), 40, (union sigval){i}), sigqueue(getpid(), SIGUSR1, (union sigval){i});
    kill(getpid(), SIGUSR2), raise(SIGHUP), raise(SIGINT);
    signal(SIGHUP, SIG_IGN);
    sigpending(&pending);
    printf("pending: %#lx\n", *(unsigned long *)&pending & 0xffff);
    SHOW("the thread's own comes first", sigtimedwait(&all, &info, &(struct timespec){0}));
    sigprocmask(SIG_SETMASK, &none, NULL);
    SHOW("reset", signal(SIGUSR2, SIG_DFL) == SIG_DFL);
    CHECK("none left", sigtimedwait(&all, &info, &(struct timespec){0, 1000000}));

    timer_t timer;
    struct timespec left;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1, .sigev_value = {9}}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 100000000}}, NULL);
    CHECK("sleep", nanosleep(&(struct timespec){50}, &left));
    SHOW("most is left", left.tv_sec > 40);
    CHECK("delete", timer_delete(timer));
    CHECK("bad time", nanosleep(&(struct timespec){0, 1000000000}, NULL));
    alarm(100);
    SHOW("alarm", alarm(0));

    handle(SIGVTALRM, tick, 0);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    double sum = 0;
    long count = 0;
    for (; ticks < 5; count++)
        sum += 0.5;
    SHOW("floats survive handlers", sum == count / 2.0);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);

    catch_faults();
    char *page = map_pages(1, PROT_READ);
    printf("write: %s\n", FAULTS(*(volatile char *)(page + 5) = 1) && fault.si_addr == page + 5 ? fault_name() : "?");
    pid_t child = fork();
    if (!child)
        sigprocmask(SIG_SETMASK, &all, NULL), *(volatile char *)page = 1;
    show_status("a blocked fault", child);
}
