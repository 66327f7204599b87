"""The library never prints. What it has to say goes to this logger, for the host to show or not."""

import logging

logger = logging.getLogger("xcad")
logger.addHandler(logging.NullHandler())
