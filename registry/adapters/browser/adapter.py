"""The browser adapter: runs an endpoint's steps in a new Chromium context, behind a proxy of its own."""

from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from typing import Any, TypeVar

from playwright.async_api import BrowserContext, Error

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin
from reach_base.redaction.secrets import Scrubber
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply, Token
from registry.adapters.browser.chromium import CHROMIUM
from registry.adapters.browser.sessions import SESSION_SECONDS, secret_values, secrets_set_by, state_of, token_of
from registry.adapters.browser.settings import BrowserSettings, param_problems
from registry.adapters.browser.traffic import Proxy, Traffic
from registry.adapters.browser.visit import Script, Visit
from registry.adapters.errors import AdapterError, NoAnswer, NoToken, NotSent, refuse_params, too_large
from registry.adapters.http.base import HttpClient, transport_to

T = TypeVar("T")


class BrowserAdapter(BrowserSettings, Adapter):
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._http = HttpClient(config, limits)
        self._origin = Origin.of(config["base_url"])
        others = (url for url in config.get("origins", ()) if Origin.of(url) != self._origin)
        self._transports = {self._origin: self._http.transport}
        self._transports |= {Origin.of(url): transport_to(url, config, limits) for url in others}

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        """Run the login steps, and return the site's cookies and local storage as a token."""
        if "login_steps" not in self.config:
            raise NoToken("The service has no login_steps.", transient=False)
        params = {"username": login.config["username"], "password": login.secret}
        script = Script(self.config["login_steps"], params, self.config.get("login_refused_when"))
        attempt = Attempt({}, {}, deadline, read_only=False)
        try:
            state = self._visit(script, attempt, lambda _, context: context.storage_state())
        except AdapterError as error:
            details = f" It said: {Scrubber([login.secret])(error.body)}" if isinstance(error.body, str) else ""
            # A password that was sent and led nowhere is not tried over and over, which could lock the account.
            transient = error.transient and not error.may_have_acted
            raise NoToken(f"Logging in failed. {error.message}{details}", transient=transient) from None
        return Token(token_of(state), SESSION_SECONDS)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint, login = attempt.endpoint, attempt.login
        refuse_params(param_problems(endpoint, attempt.params))
        refused_when, logged_out_when = endpoint.get("refused_when"), self.config.get("logged_out_when")
        script = Script(endpoint["steps"], attempt.params, refused_when, logged_out_when)
        return Reply(self._visit(script, attempt, self._result, **self._context_options(login)))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self._http.probe(login if login and login.type == "basic" else None, deadline, path)
        self._visit(Script([], {}), Attempt.for_probe(None, deadline), self._result)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        self._http.connect(None, deadline)

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def _context_options(self, login: Login | None) -> dict[str, Any]:
        if login and login.type == "basic":
            account = {"username": login.config["username"], "password": login.secret}
            return {"http_credentials": account | {"origin": str(self._origin)}}
        return {"storage_state": state_of(login.token)} if login else {}

    async def _result(self, visit: Visit, context: BrowserContext) -> dict[str, Any]:
        if len(exact_json.dumps(visit.result)) > self.limits.reply_bytes:
            raise too_large("The result", self.limits.reply_bytes)
        # The site may have replaced a session cookie during the visit, and the caller cannot know the new one.
        return Scrubber(secret_values(await context.cookies()))(visit.result)

    def _visit(
        self, script: Script, attempt: Attempt, finish: Callable[[Visit, BrowserContext], Awaitable[T]], **options: Any
    ) -> T:
        traffic = Traffic(self._transports, self.limits.reply_bytes, attempt)
        visit = Visit(self.config["base_url"], script, traffic)

        async def work(context: BrowserContext) -> T:
            await visit.run(context)
            return await finish(visit, context)

        with closing(Proxy(traffic)) as proxy:
            done = CHROMIUM.submit(
                work,
                # Without the bypass rule, Chromium would go to loopback and link-local addresses directly.
                proxy={"server": proxy.url, "bypass": "<-loopback>"},
                ignore_https_errors=True,
                accept_downloads=False,
                service_workers="block",
                **options,
            )
            either: list[Future[Any]] = [done, traffic.failure]
            wait(either, traffic.deadline.remaining(), FIRST_COMPLETED)
        try:
            return _outcome(done, visit, traffic)
        except AdapterError as error:
            error.body = Scrubber(secrets_set_by(traffic.cookies))(error.body)
            raise traffic.effects.classify(error) from None


def _outcome(done: Future[T], visit: Visit, traffic: Traffic) -> T:
    unfinished = done.cancel()
    if traffic.failure.done():
        raise traffic.failure.result()
    if unfinished and not visit.doing:
        raise NotSent("Chromium did not open a page in time.", code="timeout")
    if unfinished:
        blocked = f" The page was kept from {', '.join(list(traffic.blocked)[:5])}." if traffic.blocked else ""
        raise NoAnswer(f"{visit.doing} did not finish in time.{blocked}", code="timeout")
    try:
        return done.result()
    except Error:
        raise NoAnswer("Chromium failed.", code="browser_failed") from None
