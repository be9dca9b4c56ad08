"""thinkrelay-client's `thinkrelay/__init__.py`. Its modules are found after the full distribution's."""

import os.path
import pkgutil

__path__ = [
    *pkgutil.extend_path(__path__, __name__),
    os.path.join(os.path.dirname(__path__[0]), "thinkrelay_client", "thinkrelay"),
]
