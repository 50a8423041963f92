from common import forbidding

bad = forbidding("bad", "bad", "pods", match_conditions=[{"name": "bad", "expression": "this is not CEL"}])
