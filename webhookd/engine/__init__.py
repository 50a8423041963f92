"""From a review to a verdict. It needs no web server and no Kubernetes client."""
