"""An MCP server behind OAuth, with its authorization server. A refresh token works only once."""

import base64
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.mcp.server import answer, text

CLIENT_SECRET = "ci-secret-5f1d8a2c"


class OAuthServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.metadata = {"issuer": self.origin, "code_challenge_methods_supported": ["S256"]}
        for name in ("authorization", "token", "registration", "revocation"):
            self.metadata[f"{name}_endpoint"] = f"{self.origin}/{name}"
        self.access = {}
        """Maps each valid access token to its scope, as `refresh` does for refresh tokens."""
        self.refresh = {}
        self.issued = []
        self.grants = []
        self.presented = []
        """The path and the Authorization header of each MCP request."""
        self.scope_for_calls = "read"
        self.expire_after_calls = False

    def issue(self, scope):
        access = f"at-{secrets.token_hex(12)}"
        refresh = f"rt-{secrets.token_hex(12)}"
        self.access[access] = self.refresh[refresh] = scope
        self.issued += [access, refresh]
        return {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        match url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                self.reply(200, {"resource": self.server.url, "authorization_servers": [self.server.origin]})
            case "/.well-known/oauth-authorization-server":
                self.reply(200, self.server.metadata)
            case "/authorization":
                callback = urlencode({"code": query["scope"], "state": query["state"]})
                self.reply(302, location=f"{query['redirect_uri']}?{callback}")
            case _:
                self.reply(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        match self.path:
            case "/registration":
                self.reply(201, json.loads(body) | {"client_id": "registered"})
            case "/token":
                self.give_token(dict(parse_qsl(body)))
            case "/revocation":
                self.server.refresh.pop(dict(parse_qsl(body))["token"], None)
                self.reply(200)
            case _:
                self.serve_mcp(json.loads(body))

    def give_token(self, form):
        self.server.grants.append(form["grant_type"])
        match form["grant_type"]:
            case "authorization_code":
                scope = form["code"]
            case "refresh_token":
                scope = self.server.refresh.pop(form["refresh_token"], None)
                time.sleep(0.3)  # long enough for another process to need a token too
            case _:
                basic = base64.b64decode(self.headers.get("authorization", "").removeprefix("Basic ")).decode()
                if CLIENT_SECRET not in (form.get("client_secret"), basic.partition(":")[2]):
                    return self.reply(401, {"error": "invalid_client"})
                scope = "read"
        return self.reply(200, self.server.issue(scope)) if scope else self.reply(400, {"error": "invalid_grant"})

    def serve_mcp(self, request):
        header = self.headers["authorization"]
        self.server.presented.append((self.path, header))
        scope = self.server.access.get((header or "").removeprefix("Bearer "))
        if scope is None:
            return self.reply(401, www_authenticate='Bearer scope="read"')
        if "id" not in request:
            return self.reply(202)
        outcome = answer(request["method"], request.get("params") or {})
        if request["method"] == "tools/call":
            if (needed := self.server.scope_for_calls) not in scope.split():
                return self.reply(403, www_authenticate=f'Bearer error="insufficient_scope", scope="{needed}"')
            if self.server.expire_after_calls:
                self.server.access.clear()
            outcome = {"result": text(f"you sent {header}")}
        return self.reply(200, {"jsonrpc": "2.0", "id": request["id"], **outcome})
