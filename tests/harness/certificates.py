"""A throwaway certificate authority, with a server and a client certificate for 127.0.0.1."""

from pathlib import Path

from .processes import run_tool
from .state import Certificates


def make_certificates(directory: Path, client_auth: bool = False) -> Certificates:
    directory.mkdir(parents=True, exist_ok=True)

    def issue(name: str, *options: str) -> tuple[str, str]:
        certificate, key = str(directory / f"{name}.pem"), str(directory / f"{name}.key")
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "7"]
        files = ["-out", certificate, "-keyout", key]
        run_tool("openssl", *request, "-subj", f"/CN=ullage test {name}", *files, *options)
        return certificate, key

    ca, ca_key = issue("ca", "-addext", "keyUsage=critical,keyCertSign")
    leaf = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=critical,CA:FALSE"]
    leaf += ["-addext", "subjectAltName=IP:127.0.0.1"]
    return Certificates(ca, *issue("server", *leaf), *issue("client", *leaf), client_auth)
