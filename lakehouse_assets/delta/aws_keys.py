"""S3 credentials, found once for obstore and Polars, whose own searches differ."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lakehouse_assets.delta.masking import note_secrets

KEY_OPTIONS = ("access_key_id", "secret_access_key", "session_token")
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
# boto3 renews credentials that have less than ten minutes left.
_ASK_AGAIN_AFTER = timedelta(minutes=6)


@dataclass(frozen=True)
class AwsKeys:
    """Either fixed keys, or those that boto3 finds for a profile."""

    fixed: tuple[str, str, str | None] | None = field(default=None, repr=False)
    profile: str | None = None
    environment: object = field(default=None, repr=False)

    def profile_settings(self) -> dict[str, str]:
        stated = {} if self.fixed else _session(self).get_scoped_config()
        named = {"region": stated.get("region"), "endpoint": stated.get("endpoint_url")}
        return {name: value for name, value in named.items() if value}

    def for_obstore(self) -> Any:
        key, secret, token = self._current()
        until = None if self.fixed else datetime.now(UTC) + _ASK_AGAIN_AFTER
        return {
            "access_key_id": key,
            "secret_access_key": secret,
            "token": token,
            "expires_at": until,
        }

    def for_polars(self) -> tuple[dict[str, str], int | None]:
        named = zip(KEY_OPTIONS, self._current(), strict=True)
        until = None if self.fixed else int((datetime.now(UTC) + _ASK_AGAIN_AFTER).timestamp())
        return {f"aws_{name}": value for name, value in named if value}, until

    def _current(self) -> tuple[str, str, str | None]:
        if self.fixed:
            return self.fixed
        if (found := _session(self).get_credentials()) is None:
            raise OSError(f"the AWS profile {self.profile or 'default'} has no credentials")
        now = found.get_frozen_credentials()
        keys = now.access_key, now.secret_key, now.token
        note_secrets(zip(KEY_OPTIONS, keys, strict=True))
        return keys


def find_keys(options: Mapping[str, str], environment: Mapping[str, str]) -> AwsKeys | None:
    """Keys or a profile in the options, else in the environment, else the default profile.

    None leaves it to a web identity, or to the role of the container or the machine.
    """
    for source in (options, environment):
        key, secret, token = map(source.get, KEY_OPTIONS)
        if key and secret:
            return AwsKeys((key, secret, token or None))
        if key or secret:
            raise ValueError("access_key_id and secret_access_key go together. Give both")
        if profile := source.get("profile"):
            if find_spec("botocore") is None:
                raise ValueError(f"the AWS profile {profile} needs boto3. Run: pip install boto3")
            return AwsKeys(profile=profile, environment=frozenset(environment.items()))
        if "web_identity_token_file" in source:
            return None
    files = (Path(os.environ.get(name, usual)).expanduser() for name, usual in _FILES.items())
    if any(file.is_file() for file in files) and find_spec("botocore"):
        return AwsKeys(environment=frozenset(environment.items()))
    return None


@cache
def _session(keys: AwsKeys) -> Any:
    from botocore import exceptions, session  # type: ignore[import-untyped]

    found = session.Session(profile=keys.profile)
    try:
        found.get_scoped_config()
    except exceptions.ProfileNotFound:
        raise ValueError(f"there is no AWS profile {keys.profile}") from None
    except exceptions.BotoCoreError as error:
        raise ValueError(str(error)) from None
    return found
