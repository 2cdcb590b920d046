import datetime
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from queuety import DatabaseError, DatabaseUnavailable, Queuety
from queuety.db.address import Address, SslMode
from queuety.db.connection import OwnSession
from queuety.db.database import Database
from tests.harness.schema import Schema


def certificate(path, name, issuer=None):
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.with_suffix(".pem").write_bytes(signed.public_bytes(pem))
    path.with_suffix(".key").write_bytes(private)
    return subject, key


def cipher(address):
    database = Database(address, "")
    try:
        return database.run(lambda db: db.rows("SHOW STATUS LIKE 'Ssl_cipher'"))[0][1]
    finally:
        database.close()


def test_tls_connects_only_with_the_right_ca_and_host_name(new_server, tmp_path):
    certificate(tmp_path / "server", "localhost", certificate(tmp_path / "ca", "ca"))
    certificate(tmp_path / "stranger", "stranger")
    with new_server(f"--ssl-cert={tmp_path}/server.pem", f"--ssl-key={tmp_path}/server.key") as server:
        by_name = server.url.replace("@127.0.0.1", "@localhost")
        assert cipher(Address.parse(f"{by_name}?ssl_mode=VERIFY_IDENTITY&ssl_ca={tmp_path}/ca.pem"))
        assert cipher(Address.parse(f"{server.url}?ssl_mode=verify_ca&ssl_ca={tmp_path}/ca.pem"))
        assert cipher(Address.parse(server.url)), "TLS is preferred by default"
        assert not cipher(Address.parse(f"{server.url}?ssl_mode=DISABLED"))
        for wrong in (
            f"{by_name}?ssl_ca={tmp_path}/stranger.pem",
            f"{by_name}?ssl_mode=VERIFY_IDENTITY",
            f"{server.url}?ssl_mode=VERIFY_IDENTITY&ssl_ca={tmp_path}/ca.pem",
        ):
            with pytest.raises(DatabaseError, match="not trusted"):
                cipher(Address.parse(wrong))


def test_a_restarted_server_without_tls_takes_the_default_login_but_no_demand_for_tls(new_server):
    with new_server("--loose-skip-ssl", "--loose-auto-generate-certs=OFF") as server:
        schema = Schema(server)
        schema.rows("CREATE USER 'shop'@'127.0.0.1' IDENTIFIED BY %s", "pässwörd☕")
        schema.rows(f"GRANT ALL ON {schema.name}.* TO 'shop'@'127.0.0.1'")
        schema.disconnect()
        server.stop()
        for pem in (server.directory / "data").glob("*.pem"):
            pem.unlink()
        server.start()
        address = replace(schema.address, user="shop", password="pässwörd☕")
        assert cipher(address) == ""
        with pytest.raises(DatabaseError, match="offers no TLS"):
            cipher(replace(address, ssl_mode=SslMode.REQUIRED))


def test_errors_give_cause_and_cure_and_no_password(empty_schema):
    with pytest.raises(DatabaseError, match=r"denied access to user 'queuety'; check") as refusal:
        cipher(replace(empty_schema.address, password="hunter2"))
    assert "hunter2" not in str(refusal.value)
    assert not isinstance(refusal.value, DatabaseUnavailable)
    with pytest.raises(DatabaseError, match="does not exist; create it"):
        cipher(replace(empty_schema.address, database="nowhere"))


def test_a_connection_that_died_while_idle_is_replaced(app, sql):
    app.dispatch("a")
    sql.rows("KILL %s", app._database.run(lambda db: db.rows("SELECT CONNECTION_ID()"))[0][0])
    app.dispatch("b")
    assert sql.column("SELECT handler FROM queuety_jobs ORDER BY id") == ["a", "b"]


def test_tidb_is_refused(empty_schema, monkeypatch):
    rows = OwnSession.rows
    as_tidb = "'8.0.11-TiDB-v8.5.6'"
    monkeypatch.setattr(
        OwnSession, "rows", lambda db, sql, *args: rows(db, sql.replace("VERSION()", as_tidb), *args)
    )
    with pytest.raises(DatabaseError, match="is TiDB, which takes no lock under SKIP LOCKED") as refusal:
        Queuety(database_url=empty_schema.url).worker().run()
    assert not isinstance(refusal.value, DatabaseUnavailable)
