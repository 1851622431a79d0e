"""A loopback server that answers as GitHub's REST documentation says."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "a-token-for-the-loopback-server"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def handle_any(self):
        state, url = self.server, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        state.requests.append((self.command, url.path))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, {"message": "Bad credentials"})
        if state.refusals:
            return self.answer(*state.refusals.pop(0))
        if len(sent.get("body", "")) > 65_536:
            return self.answer(422, {"message": "Body is too long"})
        parts = url.path.removeprefix("/repos/owner/name/").split("/")
        items = state.items[next(each for each in state.items if each in parts)]
        if self.command == "GET":
            return self.page(items, url)
        if self.command == "PATCH":
            items[int(parts[-1]) - 1].update(sent)
            return self.answer(200, {})
        number = len(items) + 1
        items.append(
            {
                **sent,
                "id": number,
                "number": number,
                "head": {"ref": sent.get("head")},
                "html_url": f"item/{number}",
            }
        )
        if state.lose_next_reply:
            state.lose_next_reply = False
            return self.answer(502, {"message": "Bad gateway"})
        return self.answer(201, items[-1])

    def page(self, items, url):
        query = parse_qs(url.query)
        size, page = min(100, int(query.get("per_page", [30])[0])), int(query.get("page", [1])[0])
        link = f'<{self.server.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": link} if page * size < len(items) else {}
        self.answer(200, items[(page - 1) * size : page * size], headers)

    do_GET = do_POST = do_PATCH = handle_any


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.items = {"comments": [], "pulls": [], "labels": []}
        server.requests, server.refusals, server.lose_next_reply = [], [], False
        server.env = {
            "GITHUB_API_URL": server.url,
            "GITHUB_TOKEN": TOKEN,
            "GITHUB_REPOSITORY": "owner/name",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
