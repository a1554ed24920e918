"""A run is an ordinary call. Its proxy model gives it pages of its own."""

from routing.calls.models import Call


class Run(Call):
    """The call of a workflow or plan, under a name of its own for the console."""

    class Meta:
        proxy = True
        default_permissions = ("view",)
