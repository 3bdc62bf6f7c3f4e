/* Unix sockets: streams, datagrams, names, and descriptors passed between processes. */
#include "probe.h"
#include <sys/socket.h>
#include <sys/un.h>

static void pass_descriptor(void)
{
    int pair[2], ends[2], received;
    char text[8] = "", control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
    struct msghdr message = {.msg_iov = &(struct iovec){text, 1}, 1, control, sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    pid_t child = fork();
    if (!child) {
        pipe(ends);
        write(ends[1], "gift", 4);
        *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(header), ends, sizeof(int));
        _exit(sendmsg(pair[1], &message, 0));
    }
    show_status("sender", child);
    SHOW("recvmsg", recvmsg(pair[0], &message, 0));
    memcpy(&received, CMSG_DATA(header), sizeof received);
    SHOW("through the passed descriptor", read(received, text, 7));
    puts(text);
}

int main(void)
{
    int pair[2], value;
    char text[16];
    struct sockaddr_un name = {AF_UNIX};
    socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
    write(pair[0], "hello", 5), write(pair[0], "", 0), write(pair[0], "world!", 6);
    SHOW("peek", recv(pair[1], text, 16, MSG_PEEK));
    SHOW("cut short", recv(pair[1], text, 2, 0));
    SHOW("empty datagram", recv(pair[1], text, 2, 0));
    SHOW("true length", recv(pair[1], text, 2, MSG_TRUNC));
    CHECK("nothing more", recv(pair[1], text, 2, MSG_DONTWAIT));
    SHOW("type", getsockopt(pair[0], SOL_SOCKET, SO_TYPE, &value, &(socklen_t){4}) ?: value);

    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    sprintf(name.sun_path, "/tmp/probe-socket-%d", getpid());
    CHECK("connect to nothing", connect(client, &name, sizeof name));
    CHECK("send unconnected", send(client, text, 1, 0));
    CHECK("bind", bind(server, &name, sizeof name));
    CHECK("bind the same", bind(client, &name, sizeof name));
    CHECK("connect before listen", connect(client, &name, sizeof name));
    CHECK("listen", listen(server, 1));
    CHECK("accept nobody", accept(server, NULL, NULL));
    CHECK("connect", connect(client, &name, sizeof name));
    CHECK("connect again", connect(client, &name, sizeof name));
    int accepted = accept(server, NULL, NULL);
    struct sockaddr_un peer;
    SHOW("peer is the server", getpeername(client, &peer, &(socklen_t){sizeof peer}) ?: !strcmp(peer.sun_path, name.sun_path));
    unlink(name.sun_path);
    write(client, "ab", 2), write(client, "cd", 2), shutdown(client, SHUT_WR);
    SHOW("a stream joins", read(accepted, text, 16));
    SHOW("end", read(accepted, text, 16));
    CHECK("send after shutdown", send(client, text, 1, MSG_NOSIGNAL));
    CHECK("not a socket", listen(open("/dev/null", O_RDONLY), 1));
    pass_descriptor();
}
