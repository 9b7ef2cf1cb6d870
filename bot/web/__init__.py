"""The routes that a running bot serves on its `[http]` port."""
