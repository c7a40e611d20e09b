"""Usage: server.py HOST PORT. A web server that shows what reaches it, and serves its directory."""

import base64
import hashlib
import json
import os
import secrets
import socket
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STATE = f"{os.getpid()} {secrets.token_hex(8)}"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        print(self.command, self.path, flush=True)

    def answer(self, body, *headers):
        self.send_response(200)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        Path("posted").write_bytes(body)
        self.answer(body)

    def do_GET(self):
        route = self.path.split("?")[0]
        if "X-Show-Target" in self.headers:  # self.path has its leading slashes merged.
            self.answer(b"", ("X-Target", self.requestline.split(" ")[1]))
        elif route == "/state":
            self.answer(STATE.encode())
        elif route == "/headers":
            seen = {name.lower(): value for name, value in self.headers.items()}
            self.answer(json.dumps({"path": self.path, **seen}).encode())
        elif route == "/login":
            parent = self.headers["Host"].split(":")[0].partition(".")[2]
            cookie = f"session=secret; Domain={parent}; Path=/"
            self.answer(b"<script>parent.postMessage(document.cookie, '*')</script>", ("Set-Cookie", cookie))
        elif route == "/dashboard/":
            self.answer(
                b"<script>parent.postMessage('ran as ' + origin, '*')</script>",
                ("Content-Type", "text/html"),
                ("Cache-Control", "max-age=3600"),
                ("Access-Control-Allow-Origin", "*"),
            )
        elif route == "/socket":
            self.echo_frames()
        elif route == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            for line in sys.stdin:
                self.wfile.write(f"data: {line}\n".encode())
        elif route == "/silence":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            self.rfile.read()
        elif route == "/endless-headers":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n")
            while True:
                self.wfile.write(b"Name: value\r\n" * 1000)
        elif route == "/garbage":
            self.wfile.write(b"\0\1\2\r\n\r\n")
        else:
            super().do_GET()

    def echo_frames(self):
        """Serves a WebSocket whose messages are short and whole."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        while head := self.rfile.read(6):
            size, mask = head[1] & 0x7F, head[2:]
            text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
            self.wfile.write(bytes([head[0], size]) + text)


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 128


with Server((sys.argv[1], int(sys.argv[2])), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()
