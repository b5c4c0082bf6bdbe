/* Linux offers iSCSI's netlink family in the first network namespace alone, and iscsid ends without it.
   With a family on which nobody speaks, it runs and answers iscsiadm, though it can open no session. */
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int domain, int type, int protocol) {
    return syscall(SYS_socket, domain, type, domain == AF_NETLINK && protocol == NETLINK_ISCSI ? NETLINK_USERSOCK : protocol);
}
