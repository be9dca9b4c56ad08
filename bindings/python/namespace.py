"""thinkrelay-client's `thinkrelay/__init__.py`. Its modules are found after the full distribution's."""

import os.path
import pkgutil

_here = os.path.dirname(__file__)
__path__ = [
    *pkgutil.extend_path([_here], __name__),
    os.path.join(os.path.dirname(_here), "thinkrelay_client", "thinkrelay"),
]
