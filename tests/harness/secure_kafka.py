"""One broker with an authorizer, and a listener for each way of connecting securely."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from .certificates import Authority
from .kafka import Kafka, Settings
from .ports import HOST, reserve_port
from .wait import wait_until

_PROTOCOLS = {
    "tls": "SSL",
    "mtls": "SSL",
    "sasl": "SASL_SSL",
    "bare": "SASL_PLAINTEXT",
    "brief": "SASL_PLAINTEXT",  # also takes unsigned tokens, and no login lasts long
}
BRIEF_LOGIN_SECONDS = 2
_SCRAM = {
    "SCRAM-SHA-256": ScramMechanism.SCRAM_SHA_256,
    "SCRAM-SHA-512": ScramMechanism.SCRAM_SHA_512,
}
_MODULES = "org.apache.kafka.common.security"


def _sasl_settings(listener: str, passwords: Mapping[str, str]) -> Settings:
    users = " ".join(f'user_{user}="{password}"' for user, password in passwords.items())
    modules = dict.fromkeys(_SCRAM, "scram.ScramLoginModule required")
    modules["PLAIN"] = f"plain.PlainLoginModule required {users}"
    return {
        f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": f"{_MODULES}.{module};"
        for mechanism, module in modules.items()
    }


def _brief_settings(passwords: Mapping[str, str]) -> Settings:
    mechanisms = ["OAUTHBEARER", "PLAIN", *_SCRAM]
    module = f"{_MODULES}.oauthbearer.OAuthBearerLoginModule"
    return {
        **_sasl_settings("brief", passwords),
        "listener.name.brief.sasl.enabled.mechanisms": ",".join(mechanisms),
        "listener.name.brief.oauthbearer.sasl.jaas.config": (
            f'{module} required unsecuredLoginStringClaim_sub="broker";'
        ),
        **{
            f"listener.name.brief.{mechanism.lower()}.connections.max.reauth.ms": (
                BRIEF_LOGIN_SECONDS * 1000
            )
            for mechanism in mechanisms
        },
    }


class SecureKafka(Kafka):
    """`brokers` is for the tests themselves: whoever does not log in is a super user."""

    def __init__(self, folder: Path, authority: Authority, passwords: Mapping[str, str]) -> None:
        super().__init__(folder)
        self._passwords = passwords
        self.ports = {listener: reserve_port() for listener in _PROTOCOLS}
        identity = authority.issue("broker")
        keystore = identity.key.with_suffix(".pem")
        keystore.write_text(identity.key.read_text() + identity.certificate.read_text())
        self.nodes[0].extra_listeners = self.ports
        protocols = [f"{listener.upper()}:{protocol}" for listener, protocol in _PROTOCOLS.items()]
        self._settings["listener.security.protocol.map"] += "," + ",".join(protocols)
        self._settings |= {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": authority.certificate,
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *_SCRAM]),
            "listener.name.bare.sasl.enabled.mechanisms": "PLAIN",
            **_sasl_settings("sasl", passwords),
            **_sasl_settings("bare", passwords),
            **_brief_settings(passwords),
        }

    def start(self) -> None:
        super().start()
        self._admin = AdminClient({"bootstrap.servers": self.brokers})
        for user, password in self._passwords.items():
            for mechanism in _SCRAM.values():
                info = ScramCredentialInfo(mechanism, 4096)
                change = UserScramCredentialUpsertion(user, info, password.encode())
                self._admin.alter_user_scram_credentials([change])[user].result()

    def address(self, listener: str) -> str:
        return f"{HOST}:{self.ports[listener]}"

    def set_acls(self, bindings: list[AclBinding]) -> None:
        """Replace all ACLs, and wait until the broker applies the new ones."""
        anything = AclBindingFilter(
            ResourceType.ANY,
            None,
            ResourcePatternType.ANY,
            None,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )
        self._admin.delete_acls([anything])[anything].result()
        for future in self._admin.create_acls(bindings).values() if bindings else []:
            future.result()
        wait_until(
            lambda: set(self._admin.describe_acls(anything).result()) == set(bindings),
            "the broker to apply the ACLs",
        )
