"""Web pages with no API, operated in Chromium."""

from registry.adapters.browser.adapter import BrowserAdapter

ADAPTER = BrowserAdapter
