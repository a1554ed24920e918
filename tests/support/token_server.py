"""A scripted OAuth server that is strict about rotation, and a shop that accepts only its live tokens."""

import threading
import time
from urllib.parse import parse_qsl

from tests.support.http_service import Answer

CLIENT_SECRET = "client/secret+5f3a"
FIRST_REFRESH_TOKEN = "refresh-token-0"


def form(request):
    return dict(parse_qsl(request.body.decode()))


class TokenServer:
    def __init__(self, service, shop):
        self.service = service
        self.requests = service.requests
        self.live = set()
        self.refresh_token = FIRST_REFRESH_TOKEN
        self.rotates = True
        self.expires_in = 3600
        self.delay = 0
        self._issued = 0
        self._lock = threading.Lock()
        service.on("POST", "/token", self.issue)
        shop.on("*", "*", self.guard)

    def credential(self, **config):
        config = {"token_url": f"{self.service.url}/token", "client_id": "gateway"} | config
        return {"name": "shop-key", "service": "shop", "type": "oauth2", "config": config, "secret": CLIENT_SECRET}

    def refreshing_credential(self, **config):
        return self.credential(grant_type="refresh_token", **config) | {"refresh_token": FIRST_REFRESH_TOKEN}

    def issue(self, request):
        time.sleep(self.delay)
        with self._lock:
            refreshing = form(request)["grant_type"] == "refresh_token"
            if refreshing and form(request)["refresh_token"] != self.refresh_token:
                self.refresh_token = None  # A replay revokes the whole grant.
                return Answer(status=400, json={"error": "invalid_grant"})
            self._issued += 1
            reply = {"access_token": f"access-token-{self._issued}", "token_type": "Bearer"}
            self.live.add(reply["access_token"])
            if refreshing and self.rotates:
                reply["refresh_token"] = self.refresh_token = f"refresh-token-{self._issued}"
            return Answer(json=reply | ({"expires_in": self.expires_in} if self.expires_in else {}))

    def guard(self, request):
        accepted = request.headers.get("Authorization", "").removeprefix("Bearer ") in self.live
        return Answer(json={"ok": accepted}, status=200 if accepted else 401)

    def refresh_tokens_seen(self):
        return [form(request)["refresh_token"] for request in self.requests]
