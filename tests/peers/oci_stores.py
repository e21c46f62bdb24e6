"""Holds the stand-in's Object Storage and Vault to Oracle's SDK: ENDPOINT CONFIG_FILE."""

import io
import os
import uuid
from datetime import UTC, datetime, timedelta

import oci
from oci._vendor import requests
from oci.object_storage import UploadManager, models
from oci_clients import ENDPOINT, NAMESPACE, client, create_bucket, refused, set_secret, storage

service = storage()


def objects():
    place = (NAMESPACE, create_bucket("Enabled"), "a b/é+%41")
    assert service.get_namespace().data == NAMESPACE
    assert refused(404, service.get_object, *place).code == "ObjectNotFound"
    assert refused(404, service.get_object, NAMESPACE, "none", "a").code == "BucketNotFound"
    refused(404, storage(profile="WORKER").put_object, *place, b"x")
    refused(401, storage(profile="WRONG_KEY").put_object, *place, b"x")

    described = {"content_type": "text/csv", "opc_meta": {"order": "1"}}
    first = service.put_object(*place, b"0123456789", if_none_match="*", **described).headers
    head = service.head_object(*place).headers
    assert (head["content-type"], head["opc-meta-order"]) == ("text/csv", "1")
    assert service.get_object(*place, range="bytes=8-20").data.content == b"89"
    refused(416, service.get_object, *place, range="bytes=10-20")
    refused(412, service.put_object, *place, b"x", if_none_match="*")
    service.put_object(*place, b"second", if_match=first["etag"])
    refused(412, service.put_object, *place, b"x", if_match=first["etag"])
    assert service.get_object(*place, version_id=first["version-id"]).data.content == b"0123456789"
    service.delete_object(*place)
    refused(404, service.delete_object, *place)


def listing():
    bucket, names = (NAMESPACE, create_bucket()), ["a/1", "a/2", "b", "c/1", "d"]
    for name in names:
        service.put_object(*bucket, name, name)
    everything = oci.pagination.list_call_get_all_results
    found = everything(service.list_objects, *bucket, limit=2, fields="size,timeModified").data
    assert [(it.name, it.size) for it in found.objects] == [(it, len(it)) for it in names]
    found = service.list_objects(*bucket, delimiter="/").data
    assert ([it.name for it in found.objects], found.prefixes) == (["b", "d"], ["a/", "c/"])


def uploads():
    bucket, content = (NAMESPACE, create_bucket()), os.urandom(25 << 20)
    manager = UploadManager(service, allow_parallel_uploads=False)
    manager.upload_stream(*bucket, "a/b", io.BytesIO(content), metadata={"order": "1"})
    found = service.get_object(*bucket, "a/b")
    assert (found.data.content == content, found.headers["opc-meta-order"]) == (True, "1")

    details = models.CreateMultipartUploadDetails(object="c")
    upload = (*bucket, "c", service.create_multipart_upload(*bucket, details).data.upload_id)
    service.upload_part(*upload, 1, b"x")
    wrong = [models.CommitMultipartUploadPartDetails(part_num=1, etag="other")]
    commit = models.CommitMultipartUploadDetails(parts_to_commit=wrong)
    refused(400, service.commit_multipart_upload, *upload, commit)
    assert len(service.list_multipart_uploads(*bucket).data) == 1
    service.abort_multipart_upload(*upload)
    refused(404, service.upload_part, *upload, 2, b"x")


def preauthenticated():
    bucket, expiry = (NAMESPACE, create_bucket()), datetime.now(UTC) + timedelta(hours=1)
    service.put_object(*bucket, "a", b"x")
    details = models.CreatePreauthenticatedRequestDetails(
        name="n", object_name="a", access_type="ObjectRead", time_expires=expiry
    )
    url = ENDPOINT + service.create_preauthenticated_request(*bucket, details).data.access_uri
    assert (requests.get(url).content, requests.put(url, b"y").status_code) == (b"x", 401)


def vault():
    name, bundles = uuid.uuid4().hex, client(oci.secrets.SecretsClient, profile="WORKER")
    secret_id = set_secret("vault", name, "b2xk")
    assert set_secret("vault", name, "bmV3") == secret_id
    assert bundles.get_secret_bundle(secret_id).data.secret_bundle_content.content == "bmV3"
    refused(404, bundles.get_secret_bundle_by_name, name, "another vault")
    assert client(oci.vault.VaultsClient).get_secret(secret_id).data.secret_name == name
    refused(404, client(oci.vault.VaultsClient, profile="WORKER").get_secret, secret_id)


for area in (objects, listing, uploads, preauthenticated, vault):
    area()
print("passed")
