"""Downloads one object from S3."""

from __future__ import annotations

import contextlib
import shutil
from typing import Any

from botocore.exceptions import BotoCoreError
from urllib3.exceptions import HTTPError

from sagemaker_runtime import aws
from sagemaker_runtime.errors import ClientError

_LARGE = 32 << 20


def download(uri: str, destination: str, region: str | None) -> None:
    bucket, key = aws.split_s3_uri(uri)
    if not key or key.endswith("/"):
        raise ClientError(f"{uri} is a folder. Name one object, such as {uri}sourcedir.tar.gz.")
    try:
        client = aws.client("s3", region)
        if not _download_small(client, bucket, key, destination):
            from s3transfer.manager import TransferManager

            with TransferManager(client) as in_parallel_and_with_retries:
                in_parallel_and_with_retries.download(bucket, key, destination).result()
    except Exception as error:
        raise aws.explain(f"download {uri}", error) from None


def _download_small(client: Any, bucket: str, key: str, destination: str) -> bool:
    """One request is quickest, and unlike HEAD it says why it was refused."""
    response = client.get_object(Bucket=bucket, Key=key)
    with contextlib.closing(response["Body"]) as body, contextlib.suppress(
        BotoCoreError, HTTPError
    ):
        if response.get("ContentLength", 0) <= _LARGE:
            with open(destination, "wb") as file:
                shutil.copyfileobj(body, file)
            return True
    return False


def main(uri: str, destination: str, region: str) -> str | None:
    try:
        download(uri, destination, region)
    except ClientError as error:
        return str(error)
    return None
