"""Plain Python that every other package may use.

Exact values:      `exact_json`, `exact_yaml`, `schemas` with `schema_*`, `inferred_schemas`, `trimming`
Small languages:   `conditions` with `expressions`, `references`, `field_paths`, `triggers`, `curl`
Keeping secrets:   `encryption`, `redaction`, `secrets_in_text`, `sensitive_fields`, `presets`, `summaries`, `logs`
The network:       `addresses`, `deadline`, `sockets`, `http`, `messages`
Bad input:         `problems`
"""

__version__ = "0.1.0"
