"""The local HTTP service and its page. This package's modules need the extra `serve`."""
