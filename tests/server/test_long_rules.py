"""A long CEL evaluation in the server holds up nothing else."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import pod
from tests.support.process import Server
from tests.support.reviews import review
from tests.support.waiting import eventually

LOOPS = "object.spec.items.all(a, object.spec.items.all(b, object.spec.items.all(c, a + b + c >= 0)))"


def test_probes_and_short_reviews_are_answered_while_a_long_one_runs(tmp_path):
    rules = {"use": "cel", "resources": "pods", "timeoutSeconds": 30, "with": {"validations": [{"expression": LOOPS}]}}
    (tmp_path / "rules.yaml").write_text(json.dumps({"policies": [rules]}))
    with Server(tmp_path, "rules.yaml") as server, ThreadPoolExecutor(1) as pool:

        def response(count, path="/validate"):
            return json.loads(server.post(path, review(pod(items=list(range(count)))))[1])["response"]

        long = pool.submit(response, 1000)
        # Only a server whose event loop still turns can say that a review is in flight.
        eventually(lambda: server.metric("webhookd_reviews_in_flight") == 1)
        assert (response(2)["allowed"], response(20)["allowed"], server.workers) == (True, True, [])
        assert "needs over 1,200,000 steps" in long.result()["status"]["message"]
        assert "did not answer in time" in response(1000, "/validate?timeout=0.1s")["status"]["message"]
