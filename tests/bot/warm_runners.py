"""Scripted runners forked from one server, since each would spend longer on its imports than on its stage.

The launcher starts this file as a go-between. It hands over its environment, its log and its signals, and ends as
the runner does. It imports next to nothing itself.
"""

import marshal
import os
import signal
import socket
import sys

_MOST_BYTES = 2**17


def command(address):
    return sys.executable, "-I", "-S", __file__, str(address)


def serve():
    """Standard input is the socket to listen on."""
    from fixtures import scripted

    listener = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as line:
            if not os.fork():
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _take_over(line)
                    line.send(marshal.dumps(scripted.run_job(scripted.run_stage)))
                finally:
                    os._exit(0)


def _take_over(line):
    import tempfile
    import threading

    environment, (log,), _, _ = socket.recv_fds(line, _MOST_BYTES, 1)
    os.environ.clear()
    os.environ.update(marshal.loads(environment))
    tempfile.tempdir = None
    for stream in (1, 2):
        os.dup2(log, stream)

    def follow():
        while line.recv(1):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()


def _go_between(address):
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.connect(address)
    socket.send_fds(line, [marshal.dumps(dict(os.environ))], [sys.stderr.fileno()])
    signal.signal(signal.SIGTERM, lambda *_: line.send(b"!"))
    if not (status := line.recv(_MOST_BYTES)):
        os.kill(os.getpid(), signal.SIGKILL)
    return marshal.loads(status)


if __name__ == "__main__":
    sys.exit(_go_between(sys.argv[1]))
