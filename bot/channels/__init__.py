"""One folder for each channel, behind the `Channel` protocol."""
