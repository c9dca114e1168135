"""What every call to AWS shares: clients, S3 URIs, and errors in one line."""

from __future__ import annotations

import os
from typing import Any

from sagemaker_runtime.errors import ClientError

_REMEDIES = {
    (
        "AccessDenied",
        "403",
    ): "Access was denied (403): let the job's role do this, and use any KMS key.",
    ("NoSuchKey", "NoSuchBucket", "404"): "It was not found (404): check the bucket and the key.",
    ("NoCredentialsError", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"): (
        "Give the job a role, or valid AWS credentials."
    ),
    ("EndpointConnectionError", "ConnectTimeoutError", "ReadTimeoutError"): (
        "Check the network: inside a VPC the service needs an endpoint or a NAT gateway."
    ),
}


def client(
    service: str, region: str | None = None, endpoint: str | None = None, **config: Any
) -> Any:
    import botocore.config
    import botocore.session

    if service == "s3":
        endpoint = endpoint or os.environ.get("S3_ENDPOINT_URL")
    options = {"retries": {"mode": "standard", "max_attempts": 4}, "connect_timeout": 10, **config}
    return botocore.session.get_session().create_client(
        service,
        region_name=region or os.environ.get("AWS_REGION") or None,
        endpoint_url=endpoint or None,
        config=botocore.config.Config(**options),
    )


def split_s3_uri(uri: str) -> tuple[str, str]:
    """The bucket and the key. This is no URL: a key may hold `?`, `#` and `%`."""
    bucket, _, key = uri[len("s3://") :].partition("/")
    if not uri.startswith("s3://") or not bucket:
        raise ClientError(f"{uri} is not an S3 URI. It must look like s3://bucket/key.")
    return bucket, key.lstrip("/")


def error_code(error: Exception) -> str:
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return str(code or type(error).__name__)


def explain(action: str, error: Exception) -> ClientError:
    """`action` completes "cannot ...", and names the resource."""
    code = error_code(error)
    known = (text for codes, text in _REMEDIES.items() if code.replace("Exception", "") in codes)
    message = " ".join(str(getattr(error, "last_exception", error)).split()).rstrip(".")
    return ClientError(
        f"cannot {action}: {message}. {next(known, 'Check the name, and try again.')}"
    )
