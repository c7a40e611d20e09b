"""Keeps notes in PostgreSQL: POST adds one, and GET lists them. It connects once, and never again."""

from http.server import BaseHTTPRequestHandler, HTTPServer

import pg8000.native  # type: ignore[import-not-found]

database = pg8000.native.Connection("postgres", host="db", password="example")
database.run("CREATE TABLE IF NOT EXISTS notes (id serial, note text)")


class Notes(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        note = self.rfile.read(int(self.headers["Content-Length"])).decode()
        database.run("INSERT INTO notes (note) VALUES (:note)", note=note)
        self.do_GET()

    def do_GET(self) -> None:
        [[notes, backend]] = database.run("SELECT string_agg(note, ', ' ORDER BY id), pg_backend_pid() FROM notes")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"[{notes or ''}] backend {backend}".encode())


HTTPServer(("", 8000), Notes).serve_forever()
