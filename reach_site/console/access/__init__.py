"""Pages that say what an agent may call. Each asks the gate, so none can disagree with a real call."""
