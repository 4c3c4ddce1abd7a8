"""One session's process for lab-smb. It has no binding: its RDMA connections are sockets."""

import ipaddress
import os
import select
import socket


def local_address(connection):
    name = connection.getsockname().removeprefix(b"\0madmux:")
    address = ipaddress.IPv6Address(bytes.fromhex(name[:32].decode()))
    return address.ipv4_mapped or address


inbox = socket.socket(fileno=0)
sockets = [inbox]
while sockets:
    for ready in select.select(sockets, [], [])[0]:
        if ready is inbox:
            _, descriptors, _, _ = socket.recv_fds(inbox, 16, 1)
            if descriptors:
                sockets.append(socket.socket(fileno=descriptors[0]))
            else:
                sockets.remove(inbox)
        elif message := ready.recv(4096):
            ready.send(f"{message.decode()}: pid {os.getpid()} uid {os.getuid()} at {local_address(ready)}".encode())
        else:
            sockets.remove(ready)
            ready.close()
