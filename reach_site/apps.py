from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "reach_site"

    def ready(self) -> None:
        # Any process may enqueue a call, and without our app Celery would use a default broker of its own.
        import reach_site.celery  # noqa: F401
