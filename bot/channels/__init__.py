"""One folder for each channel, behind the `Channel` protocol."""

BUILT_IN = ("telegram", "terminal")
