"""Says when search is not at its best."""

from django.conf import settings
from django.utils.translation import gettext as _

from registry.snapshot import current_snapshot
from routing.search.indexer import Mode, indexer


def mode_notice() -> str:
    mode = indexer.mode(current_snapshot())
    if mode == Mode.INDEXING:
        return _("Tools are being indexed. Until that is done, some are found by their words alone.")
    if mode == Mode.LEXICAL and not indexer.problem:
        return _("Search is lexical: no model is set, so a request must share words with its tool.")
    return model_problem()


def model_problem() -> str:
    text = _("Search is lexical, because the model %(model)s cannot be used: %(cause)s")
    return indexer.problem and text % {"model": settings.REACH_ENCODER, "cause": indexer.problem}
