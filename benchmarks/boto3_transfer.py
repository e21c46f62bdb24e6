"""boto3's side of src/objects.rs, with its default settings. Prints one sample."""

import sys

import boto3
from sample import measured


def main(endpoint: str, bucket: str, work: str, file: str, megabytes: str) -> None:
    s3 = boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id="test",
        aws_secret_access_key="test",
    )
    s3.head_bucket(Bucket=bucket)
    with measured(int(megabytes)):
        if work == "up":
            s3.upload_file(file, bucket, "large")
        else:
            s3.download_file(bucket, "large", file)


if __name__ == "__main__":
    main(*sys.argv[1:])
