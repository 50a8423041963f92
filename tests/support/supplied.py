"""Someone else's certificates, laid out and swapped as the kubelet does a Secret volume."""

import secrets
import time

from webhookd.pki.certificates import issue_leaf, make_authority


def new_authority():
    return make_authority(time.time(), 86400)


def supply(folder, authority, hosts=("127.0.0.1",), ends_in=3600, key=None):
    leaf = issue_leaf(*authority, hosts, time.time(), ends_in)
    version = folder / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for name, data in {
        "tls.crt": leaf.certificate.pem,
        "tls.key": (key or leaf.key).pem,
        "ca.crt": authority[0].pem,
    }.items():
        (version / name).write_bytes(data)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").rename(folder / "..data")
    return leaf.certificate.fingerprint
