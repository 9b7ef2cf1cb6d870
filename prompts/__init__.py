"""All that the model is told, as Markdown. Installed as `lastword.prompts`."""
