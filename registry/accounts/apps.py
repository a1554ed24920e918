from django.apps import AppConfig
from django.contrib.auth import user_logged_in


class AccountsConfig(AppConfig):
    name = "registry.accounts"

    def ready(self) -> None:
        from registry.accounts.sessions import mark_session

        user_logged_in.connect(mark_session)
