"""All that the model is told, and the words of the notices. Installed as `lastword.prompts`."""
