from django.utils.translation import gettext_lazy as _
from unfold.forms import AuthenticationForm

from registry.people import has_admin


class LoginForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": _("The username or password is wrong.")}

    def needs_first_admin(self) -> bool:
        return not has_admin()
