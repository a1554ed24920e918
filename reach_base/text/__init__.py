"""The small languages that people type: curl commands, field paths, `${…}` references and triggers."""
