"""The words that the model is told, and the envelopes that they come in."""
