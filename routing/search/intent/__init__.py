"""Whether a request asks for a change, asks for information or forbids something, and which tools suit that."""
