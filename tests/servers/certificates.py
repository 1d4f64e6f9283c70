"""A self-signed certificate for 127.0.0.1, which is also its own authority."""

import subprocess
from pathlib import Path


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """The paths of the certificate and of its key."""
    certificate, key, config = folder / "certificate.pem", folder / "key.pem", folder / "openssl.cnf"
    # A file, since the openssl of macOS lacks -addext.
    config.write_text(
        "[req]\nprompt=no\ndistinguished_name=name\nx509_extensions=extensions\n[name]\nCN=fraudline tests\n"
        "[extensions]\nsubjectAltName=IP:127.0.0.1\nbasicConstraints=critical,CA:true\n"
        "keyUsage=digitalSignature,keyEncipherment,keyCertSign\nsubjectKeyIdentifier=hash\n"
    )
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-config", config]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key
