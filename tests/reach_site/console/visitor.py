"""A logged-in person who fills in the console's forms as a browser would, CSRF token included."""

from html.parser import HTMLParser

from django.test import Client

from reach_base.pages.display import page_url
from registry.admin.base import SEEN
from tests.support import cast


def url(row, page="change"):
    return page_url(row, page, row.pk)


def errors(response):
    return {name: " ".join(texts) for name, texts in response.context_data["form"].errors.items()}


class _Inputs(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        name = attrs.get("name")
        if tag == "input" and attrs.get("type") in ("checkbox", "radio"):
            if "checked" in attrs:
                self.values.setdefault(name, []).append(attrs.get("value", "on"))
        elif tag == "input" and name:
            self.values[name] = attrs.get("value") or ""
        elif tag == "select":
            self._select = name
        elif tag == "option" and ("selected" in attrs or self._select not in self.values):
            self.values[self._select] = attrs["value"]
        self._textarea = name if tag == "textarea" else None

    def handle_data(self, data):
        if self._textarea:
            self.values[self._textarea] = data.removeprefix("\n").replace("\n", "\r\n")
            self._textarea = None


def fields_in(html):
    return _Inputs(html).values


class Visitor(Client):
    def __init__(self, name=None, *roles):
        super().__init__(enforce_csrf_checks=True, SERVER_NAME="localhost")
        if name:
            self.force_login(cast.person(name, *roles), "registry.roles.RoleBackend")

    def read(self, path, **query):
        response = self.get(path, query, follow=True)
        assert response.status_code == 200, (path, response.status_code)
        return response.text

    def sidebar(self, path="/admin/"):
        return self.get(path, follow=True).context_data["sidebar_navigation"][0]["items"]

    def open_form(self, path):
        return fields_in(self.read(path))

    def submit(self, path, opened=None, /, **changes):
        """If the page comes back to show what the change does to access, it is confirmed."""
        sent = (opened or self.open_form(path)) | changes
        response = self.post(path, sent, follow=True)
        if not response.redirect_chain and (seen := fields_in(response.text).get(SEEN)):
            return self.post(path, sent | {SEEN: seen}, follow=True)
        return response

    def preview(self, path, **changes):
        """The form is sent once, and not confirmed."""
        return self.post(path, self.open_form(path) | changes, follow=True)

    def send(self, path, **data):
        """A POST with a good token, to a page that may have offered no form."""
        return self.post(
            path, {"csrfmiddlewaretoken": self.open_form("/admin/")["csrfmiddlewaretoken"]} | data, follow=True
        )
