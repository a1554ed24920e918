"""The Django project: settings, URLs, the servers, the `reach` command and the demo."""
