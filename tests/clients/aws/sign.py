"""Prints the token that AWS's own signer makes for MSK, from fixed credentials and a fixed time.

Usage: sign.py REGION YYYYMMDDTHHMMSSZ KEY SECRET [SESSION_TOKEN]
"""

import sys
from datetime import UTC, datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
from botocore.credentials import CredentialProvider, Credentials  # type: ignore[import-untyped]

region, time, *credentials = sys.argv[1:]


class Fixed(CredentialProvider):  # type: ignore[misc]
    def load(self) -> object:
        return Credentials(*credentials)


now = datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
with patch("botocore.auth.get_current_datetime", return_value=now):
    token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(region, Fixed())
print(token)
