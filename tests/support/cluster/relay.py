"""Joins listening sockets of the caller's network to servers in the cluster's: `relay.py DESCRIPTOR:HOST:PORT...`."""

import socket
import sys
from contextlib import suppress
from threading import Event, Thread


def serve(listener, target):
    while True:
        client, _ = listener.accept()
        Thread(target=relay, args=(client, target)).start()


def relay(client, target):
    with suppress(OSError), client, socket.create_connection(target) as server:
        answers = Thread(target=copy, args=(server, client))
        answers.start()
        copy(client, server)
        answers.join()


def copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    for route in sys.argv[1:]:
        descriptor, host, port = route.split(":")
        Thread(target=serve, args=(socket.socket(fileno=int(descriptor)), (host, int(port)))).start()
    # Once the main thread has ended, Python 3.12 starts no other.
    Event().wait()
