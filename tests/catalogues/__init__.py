"""`make catalogues`: the importer against the tests of Kyverno's and Gatekeeper's catalogues, and against Kyverno."""
