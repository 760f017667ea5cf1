"""Certificates for loopback, from an authority that is made for one test session."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM, PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8


def write_certificates(folder, password):
    """broker.pem has its key too, client.key needs the password, and stranger.pem signed none."""
    keys = {it: ec.generate_private_key(ec.SECP256R1()) for it in ("authority", "stranger")}
    keys |= {it: ec.generate_private_key(ec.SECP256R1()) for it in ("broker", "client")}
    for name, key in keys.items():
        issuer, now = "stranger" if name == "stranger" else "authority", datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(
                x509.Name.from_rfc4514_string(f"CN={issuer}"),
                x509.Name.from_rfc4514_string(f"CN={name}"),
                key.public_key(),
                x509.random_serial_number(),
                now - timedelta(days=1),
                now + timedelta(days=1),
            )
            .add_extension(x509.BasicConstraints(name == issuer, None), critical=True)
            .add_extension(
                x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
            )
            .sign(keys[issuer], hashes.SHA256())
        )
        own = key.private_bytes(PEM, PKCS8, serialization.NoEncryption()) * (name == "broker")
        (folder / f"{name}.pem").write_bytes(own + certificate.public_bytes(PEM))
    locked = serialization.BestAvailableEncryption(password.encode())
    (folder / "client.key").write_bytes(keys["client"].private_bytes(PEM, PKCS8, locked))
