"""What `wait` makes of Pods. tests/e2e has it wait for real ones."""

from webhookd.admin.survey import ReplicaView


def test_our_container_is_found_behind_a_meshs():
    mesh = {"name": "istio-proxy", "ready": True, "ports": [{"name": "https", "containerPort": 1}]}
    ours = {"name": "webhookd", "state": {"terminated": {"exitCode": 2, "message": "error: a.py:1: bad"}}}
    replica = ReplicaView(
        "a", {"metadata": {}, "spec": {"containers": [mesh, ours]}, "status": {"containerStatuses": [mesh, ours]}}
    )
    assert (replica.ready, replica.answers_reviews, replica.crash) == (False, False, "a.py:1: bad")
