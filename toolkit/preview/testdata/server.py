"""A server for the previews' tests. Usage: server.py PORT"""

import base64
import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = b"""<!doctype html><title>site</title><p id=said></p><script>
const socket = new WebSocket(`ws://${location.host}/socket`)
socket.onopen = () => socket.send('note:')
socket.onmessage = event => said.textContent = event.data
</script>"""
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
released = threading.Semaphore(0)
# With a file named crowd, refusals wait until they fill all of a preview's connections.
crowd = threading.Barrier(32)


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def begin(self, size: int, kind: str, *headers: tuple[str, str]) -> None:
        self.send_response(200)
        for name, value in [("Content-Length", str(size)), ("Content-Type", kind), *headers]:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body: bytes, *headers: tuple[str, str]) -> None:
        self.begin(len(body), "text/html", ("Cache-Control", "no-store"), *headers)
        self.wfile.write(body)

    def parse_request(self) -> bool:
        """Keeps /admin for localhost, and with a file named picky every page."""
        if not super().parse_request():
            return False
        own = f"localhost:{sys.argv[1]}"
        is_local = self.headers["Host"] == own and self.headers["Origin"] in (None, f"http://{own}")
        if not is_local and (self.path == "/admin" or Path("picky").exists()):
            if self.command == "GET" and Path("crowd").exists():
                crowd.wait()
                Path("crowd").unlink(missing_ok=True)
            self.send_response(403)
            self.send_header("Content-Length", "1")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else b"!")
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return False
        return True

    def do_POST(self) -> None:
        early = b"reading\n" if self.path == "/early" else b""
        self.begin(len(early) + 64, "text/plain")
        self.wfile.write(early)
        self.wfile.write(hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest().encode())

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path == "/socket":
            self.answer_messages()
        elif path.startswith("/echo"):
            seen = {"path": self.path, **{name.lower(): value for name, value in self.headers.items()}}
            self.reply(json.dumps(seen).encode(), ("Location", f"http://{self.headers['Host']}/next"))
        elif path == "/redirect":
            self.reply(b"", ("Location", self.headers["X-To"]))
        elif path == "/cookies":
            cookies = ["theme=dark; Domain=localhost; Path=/", "__Host-sandbind-preview=forged; Secure; Path=/"]
            policy = ("Content-Security-Policy", "img-src *; Frame-Ancestors 'self'")
            if query == "hints":
                self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nSet-Cookie: early=1; Domain=localhost\r\n\r\n")
            self.reply(b"", *[("Set-Cookie", cookie) for cookie in cookies], ("Clear-Site-Data", '"*"'), policy)
        elif path == "/slow":
            self.begin(12, "text/plain")
            self.wfile.write(b"first\n")
            released.acquire()
            self.wfile.write(b"later\n")
        elif path == "/release":
            released.release()
            self.reply(b"")
        elif path == "/mebibytes":
            self.begin(int(query) << 20, "application/octet-stream")
            for _ in range(int(query)):
                self.wfile.write(bytes(1 << 20))
        else:
            self.reply(PAGE)

    def answer_messages(self) -> None:
        """Answers each short message with itself and the file named note."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        while (head := self.rfile.read(6))[:1] == b"\x81":
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            text += Path("note").read_bytes()
            self.wfile.write(bytes([0x81, len(text)]) + text)


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Site).serve_forever()
