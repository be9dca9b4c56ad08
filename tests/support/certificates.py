"""A throwaway certificate authority."""

import trustme

from thinkrelay.relay.security import MutualTls


class Authority:
    def __init__(self, folder):
        self._authority, self._folder = trustme.CA(), folder
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "ca.pem"
        self._authority.cert_pem.write_to_path(self.file)

    def issue(self, name):
        """The files of a certificate for `name`, and of its key."""
        issued = self._authority.issue_cert(name)
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return certificate, key

    def mutual(self, name="127.0.0.1", trusts=None):
        return MutualTls(*self.issue(name), (trusts or self).file)
