"""How each type of credential is presented."""

import base64
from dataclasses import dataclass, field

from reach_base.http.client_certificates import ClientCertificate
from reach_base.http.messages import Request
from registry.adapters.base import Config, Login
from registry.adapters.http import oauth, signatures
from registry.adapters.http.credential_schemas import with_defaults
from registry.adapters.http.sessions import Session


@dataclass(frozen=True, repr=False)
class Presented:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    certificate: ClientCertificate | None = None
    # The config and key of an HMAC credential.
    signing: tuple[Config, str] | None = None
    session: Session | None = None
    # The forms in which the secret is sent.
    secrets: list[str] = field(default_factory=list)

    def signed(self, request: Request) -> Request:
        return signatures.signed(request, *self.signing) if self.signing else request


NO_CREDENTIAL = Presented()


def present(login: Login | None) -> Presented:
    if login is None:
        return NO_CREDENTIAL
    config, certificate = login.config, client_certificate(login)
    headers: dict[str, str] = {}
    match login.type:
        case "basic":
            headers = {"Authorization": f"Basic {_basic_token(login)}"}
        case "bearer":
            headers = {"Authorization": f"Bearer {login.secret}"}
        case "oauth2":
            headers = {"Authorization": f"Bearer {login.token}"}
        case "ticket" if "query" in config:
            return Presented(query={config["query"]: config.get("prefix", "") + login.token}, certificate=certificate)
        case "ticket":
            headers = {config["header"]: config.get("prefix", "") + login.token}
        case "cookie":
            session = Session.of(login.token)
            return Presented(session.headers, certificate=certificate, session=session)
        case "api_key":
            headers = {config["name"]: config.get("prefix", "") + login.secret}
            if config.get("location") == "query":
                return Presented(query=headers, certificate=certificate)
        case "hmac":
            config = with_defaults(login.type, config)
            # Empty until the request is signed, but already beyond the reach of parameters.
            headers = dict.fromkeys(signatures.header_names(config).values(), "")
            return Presented(headers, certificate=certificate, signing=(config, login.secret))
    return Presented(headers, certificate=certificate)


def client_certificate(login: Login) -> ClientCertificate | None:
    key = login.secret if login.type == "mtls" else login.private_key
    return ClientCertificate(login.config["certificate"], key) if "certificate" in login.config else None


def secret_names(type_: str, config: Config) -> list[str]:
    needed = {
        "secret": config.get("client_auth") != "none",
        "refresh_token": config.get("grant_type") == "refresh_token",
        "private_key": "certificate" in config and type_ != "mtls",
    }
    return [name for name, is_needed in needed.items() if is_needed]


def secrets_on_the_wire(login: Login) -> list[str]:
    forms = [login.secret, login.token, login.refresh_token, login.private_key]
    if login.type == "basic":
        forms.append(_basic_token(login))
    if login.type == "oauth2":
        forms.append(oauth.basic_token(login))
    if login.type == "cookie" and login.token:
        forms += Session.of(login.token).secrets
    return [form for form in forms if form]


def _basic_token(login: Login) -> str:
    return base64.b64encode(f"{login.config['username']}:{login.secret}".encode()).decode()
