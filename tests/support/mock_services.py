"""Servers on the loopback interface that record what reaches them."""

import contextlib
import http.server
import socketserver
import threading


class _Http(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.received.append(self.path)
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.send_header("content-length", "4")
        self.end_headers()
        self.wfile.write(b"data")

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Database(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.received.append("connection")
        for line in self.rfile:
            self.server.received.append(line.decode().strip())


@contextlib.contextmanager
def _serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.received = True, []
        server.port = server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def web_server():
    return _serving(_Http)


def database():
    return _serving(_Database)
