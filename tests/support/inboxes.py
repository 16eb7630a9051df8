"""A webhook and a mail server on loopback, which keep what they are sent."""

import email.policy
import json
import socketserver
import threading
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.path, body["text"]))
        self.send_response(403 if "refused" in self.path else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        login = None
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb, reply = line[:4].upper(), b"250 fine"
            if verb == b"EHLO":
                reply = b"250-hello\r\n250 AUTH PLAIN"
            elif verb == b"AUTH":
                login, reply = b64decode(line.split()[2]).decode().split("\0")[1:], b"235 welcome"
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(
                    (login, email.message_from_bytes(text, policy=email.policy.default))
                )
            self.wfile.write((b"221 bye" if verb == b"QUIT" else reply) + b"\r\n")


@contextmanager
def inbox(handler):
    """Gives its host and port, and the list of what it has received."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", server.received
        finally:
            server.shutdown()
