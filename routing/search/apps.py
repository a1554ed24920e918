from django.apps import AppConfig


class SearchConfig(AppConfig):
    name = "routing.search"

    def ready(self) -> None:
        from audit import signals
        from audit.history import followers
        from routing.search import learning, tallies

        followers.follow("search tallies", tallies.count_searches)
        followers.follow("examples", learning.learn_from)
        signals.erased.connect(learning.forget_erased)
        signals.pruned.connect(learning.forget_pruned)
