"""A folder over HTTP on the loopback interface, with byte ranges and without listings."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.lstrip("/")
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if server.token and self.headers.get("Authorization") != server.token:
            status, body = 401, b""
        elif not path.is_file():
            status, body = 404, b""
        elif wanted and server.has_ranges:
            with path.open("rb") as file:
                file.seek(int(wanted[1]))
                status, body = 206, file.read(int(wanted[2]) + 1 - int(wanted[1]))
        else:
            status, body = 200, path.read_bytes()
        answer = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        server.sent.append((self.path, len(answer)))
        self.wfile.write(answer)


@contextmanager
def served(folder, has_ranges=True, token=None):
    """Yield the URL, and a list that gets the path and the bytes of each answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket.listen(64)
        server.folder, server.has_ranges, server.token, server.sent = folder, has_ranges, token, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.sent
        finally:
            server.shutdown()
